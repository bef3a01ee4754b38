# Calorimeter images, simulated or from the user's files; the teacher; and the library of simulated collisions.
from tymbal.calo.settings import TeacherSettings


include: "calo_inputs.smk"


rule images:
    input:
        lambda wildcards: list_sample_sources(wildcards.file_sample),
    output:
        **{split: RESULTS / f"images/{{file_sample}}.{split}.h5" for split in SPLITS},
    log:
        RESULTS / "logs/images/{file_sample}.log",
    priority: TEACHER_PRIORITY
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=60,
    params:
        code=track_script("images"),
        settings=lambda wildcards: serialize_sample(wildcards.file_sample),
        seed=CONFIG.seed,
    script:
        "../scripts/images.py"


# No model learns from these signals, so all their events are test events.
rule test_images:
    input:
        lambda wildcards: list_sample_sources(wildcards.unsplit_sample),
    output:
        test=RESULTS / "images/{unsplit_sample}.test.h5",
    log:
        RESULTS / "logs/images/{unsplit_sample}.log",
    priority: TEACHER_PRIORITY
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=60,
    params:
        code=track_script("images"),
        settings=lambda wildcards: serialize_sample(wildcards.unsplit_sample),
        seed=CONFIG.seed,
    script:
        "../scripts/images.py"


# A job a split, so that more test images retrain nothing.
rule simulated_images:
    input:
        lambda wildcards: list_sample_sources(wildcards.simulated_sample),
    output:
        RESULTS / "images/{simulated_sample}.{split}.h5",
    log:
        RESULTS / "logs/images/{simulated_sample}.{split}.log",
    priority: TEACHER_PRIORITY
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=60,
    params:
        code=track_script("simulated_images"),
        process=lambda wildcards: SAMPLES[wildcards.simulated_sample].process,
        events=lambda wildcards: getattr(SAMPLES[wildcards.simulated_sample].events, wildcards.split),
        accepted_only=lambda wildcards: SAMPLES[wildcards.simulated_sample].accepted_only,
        simulation={"detector": serialize_settings(CONFIG.simulation.detector), "pileup": serialize_settings(CONFIG.simulation.pileup)},
        seed=CONFIG.seed,
    script:
        "../scripts/simulated_images.py"


rule teacher:
    input:
        train=reuse(RESULTS / f"images/{TRIGGER.background}.train.h5"),
        validation=reuse(RESULTS / f"images/{TRIGGER.background}.validation.h5"),
    output:
        RESULTS / "models/teacher.tymbal",
    log:
        RESULTS / "logs/teacher.log",
    priority: TEACHER_PRIORITY
    conda:
        MAIN_ENV
    resources:
        mem_mb=lambda wildcards, input: 1000 + 2 * int(input.size_mb),
        runtime=120,
    params:
        code=track_script("teacher"),
        settings=serialize_settings(CONFIG.teacher, TeacherSettings),
        seed=CONFIG.seed,
    script:
        "../scripts/teacher.py"


TUNING_SAMPLES = (TRIGGER.background, TRIGGER.signals[0])


rule sample_tuning:
    input:
        images=reuse([RESULTS / f"images/{sample}.test.h5" for sample in TUNING_SAMPLES]),
        scores=reuse([RESULTS / f"scores/teacher/{sample}.test.npy" for sample in TUNING_SAMPLES]),
        real=list(CONFIG.simulation.real_files),
    output:
        **get_figure_paths("sample_tuning"),
    log:
        RESULTS / "logs/sample_tuning.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1500,
        runtime=10,
    params:
        code=track_script("sample_tuning"),
        seed=CONFIG.seed,
    script:
        "../scripts/sample_tuning.py"


rule deposits:
    input:
        reuse([RESULTS / f"deposits/{process}.npz" for process in LIBRARY_PROCESSES]),
    localrule: True


rule generate:
    output:
        RESULTS / "deposits/{process}.npz",
    log:
        RESULTS / "logs/deposits/{process}.log",
    conda:
        str(ROOT / "envs/pythia.yaml")
    resources:
        mem_mb=1000,
        runtime=120,
    params:
        code=track_modules("calo/generate.py"),
        python=build_python_command("python"),
        events=lambda wildcards: getattr(CONFIG.simulation.generated, wildcards.process),
        seed=CONFIG.seed,
    shell:
        "{params.python} -P -m tymbal.calo.generate {wildcards.process} {params.events} {params.seed} {output:q}"
        " > {log:q} 2>&1"
