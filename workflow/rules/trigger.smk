# Every model's scores, and the figures and the table that compare the models.

MODELS = [TEACHER, *CONFIG.baselines, *CONFIG.students, *CONTROLS]
TRAININGS = [name for model in MODELS for name in CONFIG.list_trainings(model)]
TRAINING_SPLITS = [f"{sample}.{split}" for sample in TRIGGER.training_samples for split in ("train", "validation")]
TEST_IMAGES = [RESULTS / f"images/{sample}.test.h5" for sample in TRIGGER.test_samples]
COSTS = [
    RESULTS / f"costs/{name}.{tool}.json"
    for model in [*CONFIG.baselines, *CONFIG.students]
    for name in CONFIG.list_trainings(model)
    for tool in CONFIG.hardware.tools
    if tool != "yosys" or model in CONFIG.students or CONFIG.baselines[model].synthesise
]


rule score_for_students:
    input:
        model=reuse(list_model_files(TEACHER)),
        images=reuse([RESULTS / f"images/{part}.h5" for part in TRAINING_SPLITS]),
    output:
        [RESULTS / f"scores/{TEACHER}/{part}.npy" for part in TRAINING_SPLITS],
    log:
        RESULTS / "logs/score/for_students.log",
    priority: TEACHER_PRIORITY
    conda:
        MAIN_ENV
    # With all cores, it would wait for every other job to end.
    threads: 1 if workflow.cores < 4 else 2
    resources:
        mem_mb=1500,
        runtime=60,
    params:
        code=track_script("score"),
    script:
        "../scripts/score.py"


rule score:
    input:
        model=reuse(lambda wildcards: list_model_files(wildcards.scorer)),
        images=reuse(TEST_IMAGES),
    output:
        list_test_scores(["{scorer}"]),
    log:
        RESULTS / "logs/score/{scorer}.test.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1500,
        runtime=60,
    params:
        code=track_script("score"),
    script:
        "../scripts/score.py"


rule performance:
    input:
        scores=reuse(list_test_scores(TRAININGS)),
        images=reuse(TEST_IMAGES),
    output:
        performance=RESULTS / "tables/performance.csv",
        working_points=RESULTS / "tables/working_points.csv",
    log:
        RESULTS / "logs/trigger/performance.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=2000,
        runtime=20,
    params:
        code=track_script("performance"),
        rates_khz=TRIGGER.rates_khz,
        bunches=TRIGGER.bunches,
        seed=CONFIG.seed,
    script:
        "../scripts/performance.py"


rule trigger_scores:
    input:
        scores=reuse(list_test_scores(model for model in MODELS if model not in CONTROLS)),
        images=reuse(TEST_IMAGES),
    output:
        **get_figure_paths("trigger_scores"),
    log:
        RESULTS / "logs/trigger/scores.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        code=track_script("trigger_scores"),
    script:
        "../scripts/trigger_scores.py"


rule trigger_roc:
    input:
        scores=reuse(list_test_scores(MODELS)),
        images=reuse(TEST_IMAGES),
        working_points=reuse(rules.performance.output.working_points),
    output:
        **get_figure_paths("trigger_roc"),
    log:
        RESULTS / "logs/trigger/roc.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        code=track_script("trigger_roc"),
        bunches=TRIGGER.bunches,
    script:
        "../scripts/trigger_roc.py"


rule students:
    input:
        performance=reuse(rules.performance.output.performance),
        working_points=reuse(rules.performance.output.working_points),
        costs=reuse(COSTS),
    output:
        RESULTS / "tables/students.csv",
    log:
        RESULTS / "logs/trigger/students.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        code=track_script("students"),
    script:
        "../scripts/students.py"


rule trigger_resources:
    input:
        reuse(rules.students.output[0]),
    output:
        **get_figure_paths("trigger_resources"),
    log:
        RESULTS / "logs/trigger/resources.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        code=track_script("trigger_resources"),
    script:
        "../scripts/trigger_resources.py"
