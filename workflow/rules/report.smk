# One page with every figure and table. Each needs its caption in tymbal.study.report.contents.


rule checksums:
    input:
        STARTING_FILES,
    output:
        RESULTS / "tables/inputs.csv",
    log:
        RESULTS / "logs/report/checksums.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=60,
    params:
        code=track_script("checksums"),
        root=lambda wildcards, output: str(ROOT),
    script:
        "../scripts/checksums.py"


REPORTED_RESULTS = [
    *rules.sample_tuning.output,
    *rules.performance.output,
    *rules.trigger_scores.output,
    *rules.trigger_roc.output,
    *rules.trigger_resources.output,
    *rules.students.output,
    *rules.trigger_rate.output,
    *rules.trigger_gain.output,
    *rules.paired.output,
    *rules.student_weights.output,
    *rules.image_test.output,
    *rules.nplm_null.output,
    *rules.nplm_tuning.output,
    *rules.dqm_scaling.output,
    *rules.dqm_statistic.output,
    *rules.faults.output,
    *HYBRID_RESULTS,
    *rules.drift_reconstruction.output,
    *rules.drift_throughput.output,
    *rules.drift_simulator.output,
    *rules.drift_display.output,
    *rules.checksums.output,
]


rule report:
    input:
        reuse(REPORTED_RESULTS),
        [*rules.variants.output, *rules.trigger_variants.output] if CONFIG.variants else [],
    output:
        RESULTS / "report.html",
    log:
        RESULTS / "logs/report/page.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=10,
    params:
        code=track_script("report"),
        config=serialize_settings(CONFIG),
        root=lambda wildcards, output: str(ROOT),
    script:
        "../scripts/report.py"
