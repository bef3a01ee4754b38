# The rate that a cut gives, what a model adds to the plain cuts and to the baselines, and what it looks at.
CIRCUITS = [RESULTS / f"models/{student}.tymbal" for student in CONFIG.students]
PAIRED_MODELS = [TEACHER, *CONFIG.students, *CONFIG.baselines]


rule trigger_rate:
    input:
        models=reuse(CIRCUITS),
        validation=reuse(RESULTS / f"images/{TRIGGER.background}.validation.h5"),
        test=reuse(TEST_IMAGES[0]),
    output:
        **get_figure_paths("trigger_rate"),
    log:
        RESULTS / "logs/trigger/rate.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=6000,
        runtime=120,
    params:
        code=track_script("trigger_rate"),
        rates_khz=TRIGGER.rates_khz,
        bunches=TRIGGER.bunches,
        seed=CONFIG.seed,
    script:
        "../scripts/trigger_rate.py"


rule trigger_gain:
    input:
        scores=reuse(list_test_scores(TRAININGS)),
        images=reuse(TEST_IMAGES),
    output:
        RESULTS / "tables/trigger_gain.csv",
    log:
        RESULTS / "logs/trigger/gain.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=4000,
        runtime=60,
    params:
        code=track_script("trigger_gain"),
        rates_khz=TRIGGER.rates_khz,
        bunches=TRIGGER.bunches,
        seed=CONFIG.seed,
    script:
        "../scripts/trigger_gain.py"


rule paired:
    input:
        scores=reuse(list_test_scores(name for model in PAIRED_MODELS for name in CONFIG.list_trainings(model))),
        images=reuse(TEST_IMAGES),
    output:
        RESULTS / "tables/paired.csv",
    log:
        RESULTS / "logs/trigger/paired.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=2000,
        runtime=30,
    params:
        code=track_script("paired"),
        students=list(CONFIG.students),
        baselines=list(CONFIG.baselines),
        bunches=TRIGGER.bunches,
        seed=CONFIG.seed,
    script:
        "../scripts/paired.py"


rule student_weights:
    input:
        models=reuse(CIRCUITS),
        images=reuse([RESULTS / f"images/{sample}.train.h5" for sample in TRIGGER.training_samples]),
    output:
        **get_figure_paths("student_weights"),
    log:
        RESULTS / "logs/trigger/weights.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        code=track_script("student_weights"),
    script:
        "../scripts/student_weights.py"
