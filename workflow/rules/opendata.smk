# CMS Open Data: a raw file, to towers in CMSSW, to images. Only the images are kept.
RECORD_PATTERN = {"record": match_names(str(record.record) for record in MANIFEST.opendata.values())}
RAW_FILE_PATTERNS = {**RECORD_PATTERN, "tag": r"\w+", "index": r"\d+"}
# Fetching and converting request the same resources, and converting goes first. So it takes the slot that a download releases,
# whatever the scheduler's limits, and raw files cannot pile up.
RAW_FILE_RESOURCES = {"raw_files": 1, "mem_mb": 4000, "runtime": 240}


rule opendata_listings:
    input:
        [record.listing_path for record in RAW_FILE_COUNTS],
    localrule: True


rule opendata_listing:
    output:
        "downloads/opendata/{record}/files.json",
    log:
        RESULTS / "logs/opendata/{record}/listing.log",
    wildcard_constraints:
        **RECORD_PATTERN,
    localrule: True
    # Every size is printed before the first raw file starts.
    priority: 3
    conda:
        MAIN_ENV
    resources:
        mem_mb=200,
        runtime=10,
    params:
        fetch=build_fetch_command,
        file_count=get_raw_file_count,
    shell:
        "{params.fetch} listing {wildcards.record} {params.file_count} 2> {log:q}"


# The container sees the study's directory, but not the installed package. The files are no inputs, since a new date or
# path would have every raw file fetched again. Only their text counts.
rule cmssw_recipe:
    output:
        script="downloads/opendata/cmssw/towers.sh",
        configuration="downloads/opendata/cmssw/towers_cfg.py",
        digest=RECIPE_DIGEST_PATH,
    log:
        RESULTS / "logs/opendata/recipe.log",
    localrule: True
    conda:
        MAIN_ENV
    resources:
        mem_mb=100,
        runtime=5,
    params:
        files=lambda wildcards, output: CMSSW_RECIPE,
        digest=CMSSW_DIGEST,
    shell:
        "cp {params.files:q} downloads/opendata/cmssw 2> {log:q} && echo {params.digest} > {output.digest}"


# No raw file is fetched if the container cannot start, or cannot read the conditions database.
rule cmssw_check:
    input:
        **rules.cmssw_recipe.output,
    output:
        touch("downloads/opendata/{record}/{tag}/cmssw.checked"),
    log:
        RESULTS / "logs/opendata/{record}/{tag}.check.log",
    wildcard_constraints:
        **RECORD_PATTERN,
    container:
        CMSSW_IMAGE
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        events=get_event_type,
    shell:
        "bash {input.script:q} {wildcards.tag} {params.events} 2>&1 > {log:q} | tee -a {log:q}"


rule opendata_raw:
    input:
        rules.opendata_listing.output,
        rules.cmssw_check.output,
    output:
        temp("downloads/opendata/{record}/{tag}/{index}.raw.root"),
    log:
        RESULTS / "logs/opendata/{record}/{tag}.{index}.raw.log",
    wildcard_constraints:
        **RAW_FILE_PATTERNS,
    conda:
        MAIN_ENV
    resources:
        **RAW_FILE_RESOURCES,
    params:
        fetch=build_fetch_command,
    shell:
        "{params.fetch} raw {wildcards.record} {wildcards.index} {output:q} 2> {log:q}"


rule opendata_towers:
    input:
        **rules.cmssw_recipe.output,
        raw=rules.opendata_raw.output[0],
    output:
        temp("downloads/opendata/{record}/{tag}/{index}.ntuple.root"),
    log:
        RESULTS / "logs/opendata/{record}/{tag}.{index}.towers.log",
    wildcard_constraints:
        **RAW_FILE_PATTERNS,
    priority: 1
    container:
        CMSSW_IMAGE
    resources:
        **RAW_FILE_RESOURCES,
    params:
        events=get_event_type,
    shell:
        "bash {input.script:q} {wildcards.tag} {params.events} {input.raw:q} {output:q} > {log:q} 2>&1"


rule opendata_images:
    input:
        rules.opendata_towers.output,
    output:
        "downloads/opendata/{record}/{tag}/{index}.h5",
    log:
        RESULTS / "logs/opendata/{record}/{tag}.{index}.images.log",
    wildcard_constraints:
        **RAW_FILE_PATTERNS,
    priority: 2
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=15,
    params:
        fetch=build_fetch_command,
    shell:
        "{params.fetch} images {wildcards.record} {input:q} {output:q} 2> {log:q}"
