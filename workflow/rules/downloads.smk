# The authors' files. Only a config that names them has them fetched.


include: "downloads_inputs.smk"
include: "opendata.smk"


rule derived_images:
    output:
        "downloads/derived/{commit}/{file}",
    log:
        RESULTS / "logs/downloads/derived/{commit}.{file}.log",
    wildcard_constraints:
        commit="[0-9a-f]+",
        file=match_names(DERIVED_NAMES),
    localrule: True
    conda:
        MAIN_ENV
    resources:
        mem_mb=200,
        runtime=60,
    params:
        fetch=build_fetch_command,
    shell:
        "{params.fetch} derived {output:q} 2> {log:q}"


rule drift_events_download:
    output:
        list(MANIFEST.drift.paths.values()),
    log:
        RESULTS / "logs/downloads/drift.log",
    localrule: True
    conda:
        MAIN_ENV
    resources:
        mem_mb=200,
        runtime=60,
    params:
        fetch=build_fetch_command,
    shell:
        "{params.fetch} drift 2> {log:q}"
