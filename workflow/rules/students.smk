"""Logic-gate students, distilled from the teacher's scores."""

from tymbal.lgn.settings import Student

STUDENT_SAMPLES = TRIGGER.training_samples


rule train_student:
    input:
        images=reuse([RESULTS / f"images/{sample}.train.h5" for sample in STUDENT_SAMPLES]),
        scores=reuse([RESULTS / f"scores/teacher/{sample}.train.npy" for sample in STUDENT_SAMPLES]),
        validation_images=reuse([RESULTS / f"images/{sample}.validation.h5" for sample in STUDENT_SAMPLES]),
        validation_scores=reuse([RESULTS / f"scores/teacher/{sample}.validation.npy" for sample in STUDENT_SAMPLES]),
    output:
        RESULTS / "models/{trained_student}.tymbal",
    log:
        RESULTS / "logs/train_student/{trained_student}.log",
    priority: STUDENT_PRIORITY
    conda:
        MAIN_ENV
    resources:
        mem_mb=4000,
        runtime=60,
    params:
        code=track_script("train_student"),
        settings=lambda wildcards: serialize_settings(CONFIG.students[parse_training_name(wildcards.trained_student)[0]], Student),
        seed=CONFIG.seed,
    script:
        "../scripts/train_student.py"


rule own_student:
    input:
        lambda wildcards: CONFIG.students[wildcards.user_student].file,
    output:
        RESULTS / "models/{user_student}.tymbal",
    log:
        RESULTS / "logs/own_student/{user_student}.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        code=track_script("own_student"),
    script:
        "../scripts/own_student.py"
