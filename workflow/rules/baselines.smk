# The QKeras and HGQ students. Their directories in networks/ are converted to designs/ and costs/ by the hardware rules.
import json


include: "baselines_inputs.smk"


rule baseline:
    input:
        environment=lambda wildcards: get_qnn_pins(get_baseline(wildcards).library),
        source=reuse(lambda wildcards: get_baseline(wildcards).file or list_baseline_examples("train")),
        validation=reuse(list_baseline_examples("validation")),
    output:
        directory(RESULTS / "networks/{baseline}"),
    log:
        RESULTS / "logs/baseline/{baseline}.log",
    priority: STUDENT_PRIORITY
    conda:
        lambda wildcards: get_qnn_conda_file(get_baseline(wildcards).library)
    resources:
        mem_mb=lambda wildcards, input: 3000 + 4 * int(input.size_mb),
        runtime=120,
    params:
        code=track_modules("qnn/**/*.py"),
        qnn=lambda wildcards: build_qnn_command(get_baseline(wildcards).library),
        settings=serialize_baseline,
        target=json.dumps({"part": CONFIG.hardware.target.part, "clock_ns": CONFIG.hardware.target.clock_ns}),
        seed=lambda wildcards: CONFIG.seed + parse_training_name(wildcards.baseline)[1],
        files=lambda wildcards, input: [
            *([] if get_baseline(wildcards).file else prefix_pairs("--train", input.source)),
            *prefix_pairs("--validation", input.validation),
        ],
    shell:
        "{params.qnn} student {params.files:q} --settings {params.settings:q} --target {params.target:q}"
        " --seed {params.seed} -o {output:q} > {log:q} 2>&1"


rule score_baseline:
    input:
        network=reuse(RESULTS / "networks/{baseline}"),
        images=reuse([RESULTS / f"images/{sample}.test.h5" for sample in TRIGGER.test_samples]),
    output:
        [RESULTS / f"scores/{{baseline}}/{sample}.test.npy" for sample in TRIGGER.test_samples],
    log:
        RESULTS / "logs/score/{baseline}.test.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1500,
        runtime=60,
    params:
        code=track_script("score_baseline"),
    script:
        "../scripts/score_baseline.py"
