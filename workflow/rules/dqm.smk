# The fault campaign: events, every method's verdict on batches of them, and the tables and figures of those.
DQM = serialize_settings(CONFIG.dqm)
EVENT_KEYS = ("reference_events", "fault_events", "faults", "taught", "files", "batch_sizes", "shown_batch_size", "reference")


rule dqm_events:
    input:
        CONFIG.dqm.paths,
        USER_NETWORKS,
    output:
        RESULTS / "dqm/events.parquet",
    log:
        RESULTS / "logs/dqm/events.log",
    params:
        code=track_script("dqm_events"),
        settings={key: DQM[key] for key in EVENT_KEYS},
        reconstruction=serialize_settings(CONFIG.drift.reconstruction),
        simulation=serialize_settings(CONFIG.drift.simulation),
        seed=CONFIG.seed,
    conda:
        MAIN_ENV
    resources:
        mem_mb=2000,
        runtime=20,
        gpu=EVENT_GPUS,
    script:
        "../scripts/dqm_events.py"


rule dqm_trials:
    input:
        reuse(rules.dqm_events.output),
    output:
        RESULTS / "dqm/trials.parquet",
    log:
        RESULTS / "logs/dqm/trials.log",
    params:
        code=track_script("dqm_trials"),
        settings=DQM,
        seed=CONFIG.seed,
    conda:
        MAIN_ENV
    resources:
        mem_mb=2000,
        runtime=60,
        gpu=int(CONFIG.dqm.paper.device.startswith("cuda")),
    script:
        "../scripts/dqm_trials.py"


rule dqm_statistic:
    input:
        reuse(rules.dqm_trials.output),
    output:
        **get_figure_paths("dqm_statistic"),
    log:
        RESULTS / "logs/dqm/statistic.log",
    params:
        code=track_script("dqm_statistic"),
        settings=DQM,
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=5,
    script:
        "../scripts/dqm_statistic.py"


rule faults:
    input:
        reuse(rules.dqm_trials.output),
    output:
        **get_figure_paths("fault_power"),
        table=RESULTS / "tables/faults.csv",
        half_events=RESULTS / "tables/fault_half_events.csv",
        diagnosis=RESULTS / "tables/fault_diagnosis.csv",
    log:
        RESULTS / "logs/dqm/faults.log",
    params:
        code=track_script("faults"),
        settings=DQM,
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=5,
    script:
        "../scripts/faults.py"
