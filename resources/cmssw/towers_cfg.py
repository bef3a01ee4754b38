"""CMSSW 10.6, in Python 2: raw.root to an L1Ntuple, ntuple.root, with the trigger's calorimeter towers.

The hardware reads its towers out for only one event in a hundred, so layer 1 of the trigger is emulated on the
trigger primitives that ECAL and HCAL recorded. Nothing else is unpacked.
"""

import os

import FWCore.ParameterSet.Config as cms
from Configuration.AlCa.GlobalTag import GlobalTag
from Configuration.Eras.Era_Run2_2017_cff import Run2_2017

process = cms.Process("TOWERS", Run2_2017)
process.load("Configuration.StandardSequences.Services_cff")
process.load("Configuration.StandardSequences.GeometryRecoDB_cff")
process.load("Configuration.StandardSequences.MagneticField_cff")
process.load("Configuration.StandardSequences.RawToDigi_cff")
process.load("Configuration.StandardSequences.FrontierConditions_GlobalTag_cff")
# Layer 1 and the tower tree decode HCAL's energies with the transcoder that this sets up.
process.load("SimCalorimetry.HcalTrigPrimProducers.hcaltpdigi_cff")
process.load("L1Trigger.L1TCaloLayer1.simCaloStage2Layer1Digis_cfi")
process.load("L1Trigger.L1TNtuples.l1CaloTowerTree_cfi")
process.load("L1Trigger.L1TNtuples.l1EventTree_cfi")
process.load("FWCore.MessageService.MessageLogger_cfi")

process.MessageLogger.cerr.FwkReport.reportEvery = 1000
process.GlobalTag = GlobalTag(process.GlobalTag, os.environ["GLOBAL_TAG"], "")
process.source = cms.Source("PoolSource", fileNames=cms.untracked.vstring("file:raw.root"))
process.TFileService = cms.Service("TFileService", fileName=cms.string("ntuple.root"))

process.simCaloStage2Layer1Digis.ecalToken = cms.InputTag("ecalDigis", "EcalTriggerPrimitives")
process.simCaloStage2Layer1Digis.hcalToken = cms.InputTag("hcalDigis")
# A module's label names its folder in the ntuple.
process.l1CaloTowerEmuTree = process.l1CaloTowerTree.clone(
    l1TowerToken=cms.untracked.InputTag("simCaloStage2Layer1Digis")
)
process.towers = cms.Path(
    process.ecalDigis
    + process.hcalDigis
    + process.simCaloStage2Layer1Digis
    + process.l1CaloTowerEmuTree
    + process.l1EventTree
)

if os.environ["EVENTS"] == "simulation":
    process.load("L1Trigger.L1TNtuples.l1GeneratorTree_cfi")
    process.jets = cms.Path(process.l1GeneratorTree)

if os.environ.get("CHECK_CONDITIONS"):
    # One empty event, which reads a payload that layer 1 needs. 304125 is a run of the ZeroBias record.
    first_run = 1 if os.environ["EVENTS"] == "simulation" else 304125
    process.source = cms.Source("EmptySource", firstRun=cms.untracked.uint32(first_run))
    process.maxEvents = cms.untracked.PSet(input=cms.untracked.int32(1))
    process.conditions = cms.EDAnalyzer(
        "EventSetupRecordDataGetter",
        toGet=cms.VPSet(cms.PSet(record=cms.string("HcalLutMetadataRcd"), data=cms.vstring("HcalLutMetadata"))),
        verbose=cms.untracked.bool(True),
    )
    process.check = cms.Path(process.conditions)
    process.schedule = cms.Schedule(process.check)
