# The two-sample test: on calorimeter images, and its calibration, tuning and speed on drift-like events.
TOY_SETTINGS = {**serialize_settings(CONFIG.nplm.calibration), "jobs": 1, "falkon_toys": 1}
TOY_GPUS = int(CONFIG.nplm.calibration.test.device.startswith("cuda"))


rule image_test:
    input:
        training=reuse(RESULTS / f"images/{TRIGGER.background}.train.h5"),
        held_out=reuse(RESULTS / f"images/{TRIGGER.background}.test.h5"),
        signal=reuse(RESULTS / f"images/{TRIGGER.signals[0]}.test.h5"),
    output:
        RESULTS / "tables/image_test.csv",
    log:
        RESULTS / "logs/nplm/image_test.log",
    params:
        code=track_script("image_test"),
        settings=serialize_settings(CONFIG.nplm.image_test),
        signal=TRIGGER.signals[0],
        seed=CONFIG.seed,
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=10,
    script:
        "../scripts/image_test.py"


rule nplm_toys:
    output:
        RESULTS / "toys/{shard}_of_{shard_count}.npy",
    log:
        RESULTS / "logs/nplm/toys_{shard}_of_{shard_count}.log",
    params:
        code=track_script("nplm_toys"),
        settings=TOY_SETTINGS,
        seed=CONFIG.seed,
    conda:
        MAIN_ENV
    resources:
        mem_mb=2000,
        runtime=30,
        gpu=TOY_GPUS,
    script:
        "../scripts/nplm_toys.py"


rule nplm_null:
    input:
        reuse([
            RESULTS / f"toys/{shard}_of_{CONFIG.nplm.calibration.jobs}.npy"
            for shard in range(1, CONFIG.nplm.calibration.jobs + 1)
        ]),
    output:
        **get_figure_paths("nplm_null"),
    log:
        RESULTS / "logs/nplm/null.log",
    params:
        code=track_script("nplm_null"),
        settings=TOY_SETTINGS,
        seed=CONFIG.seed,
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=5,
        gpu=TOY_GPUS,
    script:
        "../scripts/nplm_null.py"


rule nplm_tuning:
    output:
        **get_figure_paths("nplm_tuning"),
    log:
        RESULTS / "logs/nplm/tuning.log",
    params:
        code=track_script("nplm_tuning"),
        settings={**TOY_SETTINGS, "toys": 1},
        scans=serialize_settings(CONFIG.nplm.tuning),
        seed=CONFIG.seed,
    conda:
        MAIN_ENV
    resources:
        mem_mb=2000,
        runtime=10,
        gpu=TOY_GPUS,
    script:
        "../scripts/nplm_tuning.py"


rule dqm_scaling:
    output:
        **get_figure_paths("dqm_scaling"),
    log:
        RESULTS / "logs/nplm/scaling.log",
    params:
        code=track_script("dqm_scaling"),
        settings=serialize_settings(CONFIG.nplm.scaling),
        seed=CONFIG.seed,
    conda:
        MAIN_ENV
    threads: workflow.cores
    resources:
        mem_mb=4000,
        runtime=30,
    script:
        "../scripts/dqm_scaling.py"


# Needs the extra `falkon`.
rule falkon_check:
    input:
        toys=reuse(get_figure_paths("nplm_null")["csv"]),
    output:
        RESULTS / "tables/falkon_check.csv",
    log:
        RESULTS / "logs/nplm/falkon_check.log",
    params:
        code=track_script("falkon_check"),
        settings={**serialize_settings(CONFIG.nplm.calibration), "jobs": 1},
        seed=CONFIG.seed,
    conda:
        MAIN_ENV
    resources:
        mem_mb=4000,
        runtime=60,
        gpu=TOY_GPUS,
    script:
        "../scripts/falkon_check.py"
