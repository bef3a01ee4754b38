#!/bin/bash
# Inside the CMSSW container: towers.sh GLOBAL_TAG data|simulation [RAW NTUPLE]
# With no files it runs one empty event, which shows that the container works and can read the conditions database.

# CMS's set-up scripts read unset variables and ignore failures, so neither -u nor -e is on.
export GLOBAL_TAG=$1 EVENTS=$2 SCRAM_ARCH=slc7_amd64_gcc700
# Apptainer passes the host's environment on, and its Python 3 packages would break this Python 2.
unset PYTHONPATH PYTHONHOME
release=CMSSW_10_6_30
here=$PWD
recipe=$(cd "$(dirname "$0")" && pwd)/towers_cfg.py

# The image's entry point writes inside the image, which Apptainer forbids. These are its steps, in a directory of our own.
setup=${VO_CMS_SW_DIR:-/cvmfs/cms.cern.ch}/cmsset_default.sh
[[ -f $setup ]] || setup=/opt/cms/cmsset_default.sh
if [[ ! -f $setup ]]; then
    echo "error: CMSSW is not here. Run with --sdm apptainer, and with CMSSW 10.6.30 in downloads.cmssw_image." >&2
    exit 1
fi
work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
source "$setup"
cd "$work" && scramv1 project CMSSW $release && cd $release/src && runtime=$(scramv1 runtime -sh) || exit
eval "$runtime"
cp "$recipe" . || exit

if [[ $# == 2 ]]; then
    CHECK_CONDITIONS=1 cmsRun towers_cfg.py && exit
    echo "error: CMSSW cannot read the conditions of $GLOBAL_TAG. It needs the network, also on a cluster's nodes." >&2
    exit 1
else
    # The move from another disk is not atomic, but the rename is.
    ln -s "$here/$3" raw.root && cmsRun towers_cfg.py && mv ntuple.root "$here/$4.part" && mv "$here/$4.part" "$here/$4"
fi
