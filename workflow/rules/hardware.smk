# Circuits and networks to design directories, and any design directory to its cost.

VITIS = CONFIG.hardware.vitis
QKERAS_MODELS = [name for name, baseline in CONFIG.baselines.items() if baseline.library == "qkeras"]


rule design_circuit:
    input:
        model=reuse(RESULTS / "models/{student}.tymbal"),
        events=reuse([
            RESULTS / f"images/{sample}.test.h5" for sample in (TRIGGER.background, *TRIGGER.outliers[:1])
        ]),
    output:
        directory(RESULTS / "designs/{student}"),
    log:
        RESULTS / "logs/design/{student}.log",
    priority: STUDENT_PRIORITY
    conda:
        MAIN_ENV
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        code=track_script("design_circuit"),
        target=serialize_settings(CONFIG.hardware.target),
        events=CONFIG.hardware.events,
        seed=CONFIG.seed,
    script:
        "../scripts/design_circuit.py"


rule design_network:
    input:
        network=reuse(RESULTS / "networks/{network}"),
    output:
        directory(RESULTS / "designs/{network}"),
    log:
        RESULTS / "logs/design/{network}.log",
    priority: STUDENT_PRIORITY
    conda:
        MAIN_ENV
    resources:
        mem_mb=3000,
        runtime=20,
    params:
        code=track_script("design_network"),
        target=lambda wildcards: serialize_settings(
            HYBRID_TARGET if wildcards.network in HYBRID_NETWORKS else CONFIG.hardware.target
        ),
    script:
        "../scripts/design_network.py"


rule yosys_cost:
    input:
        design=reuse(RESULTS / "designs/{model}"),
    output:
        RESULTS / "costs/{model}.yosys.json",
    log:
        RESULTS / "logs/yosys/{model}.log",
    priority: STUDENT_PRIORITY
    conda:
        MAIN_ENV
    resources:
        mem_mb=lambda wildcards: 10_000 if parse_training_name(wildcards.model)[0] in QKERAS_MODELS else 3000,
        runtime=120,
    params:
        code=track_script("yosys_cost"),
        prove=CONFIG.hardware.prove,
    script:
        "../scripts/yosys_cost.py"


if VITIS.is_configured:

    rule vitis_project:
        input:
            design=reuse(RESULTS / "designs/{model}"),
        output:
            temp(directory(RESULTS / "vitis/{model}/project")),
        log:
            RESULTS / "logs/vitis/{model}.project.log",
        conda:
            MAIN_ENV
        resources:
            mem_mb=4000,
            runtime=30,
        params:
            code=track_script("vitis_project"),
            vitis=serialize_settings(VITIS),
        script:
            "../scripts/vitis_project.py"

    rule vitis_run:
        input:
            project=reuse(RESULTS / "vitis/{model}/project"),
        output:
            work=directory(RESULTS / "vitis/{model}/run"),
        log:
            RESULTS / "logs/vitis/{model}.run.log",
        container:
            VITIS.image
        threads: 4
        resources:
            mem_mb=32000,
            runtime=720,
        shell:
            "(cp -R {input.project:q} {output.work:q} && sh {output.work:q}/run.sh) > {log:q} 2>&1"

    rule vitis_cost:
        input:
            work=reuse(RESULTS / "vitis/{model}/run"),
        output:
            RESULTS / "costs/{model}.vitis.json",
        log:
            RESULTS / "logs/vitis/{model}.cost.log",
        conda:
            MAIN_ENV
        resources:
            mem_mb=1000,
            runtime=5,
        params:
            code=track_script("vitis_cost"),
            vitis=serialize_settings(VITIS),
        script:
            "../scripts/vitis_cost.py"
