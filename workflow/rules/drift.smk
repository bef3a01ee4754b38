# The drift tubes: stubs against the simulator's truth, the simulator against real runs, and the rate of events.
DRIFT = CONFIG.drift
EVENT_GPUS = int(DRIFT.reconstruction.engine == "gpu")
# The user's own weights are inputs, so that new ones rerun what was reconstructed with the old.
USER_NETWORKS = [
    Path(DRIFT.reconstruction.networks, name, "network.npz") for name in HYBRID_NETWORKS if DRIFT.reconstruction.networks
]


rule drift_stubs:
    input:
        USER_NETWORKS,
        # The weights that ship need no conversion to run on the CPU.
        trained=reuse([RESULTS / f"networks/{name}" for name in HYBRID_NETWORKS if CONFIG.hybrid.train]),
    output:
        RESULTS / "tables/drift_stubs.csv",
    log:
        RESULTS / "logs/drift/stubs.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=2000,
        runtime=20,
    params:
        code=track_script("drift_stubs"),
        reconstruction=serialize_settings(DRIFT.reconstruction),
        simulation=serialize_settings(DRIFT.simulation),
        seconds=DRIFT.seconds,
        noise_factors=DRIFT.noise_factors,
        seed=CONFIG.seed,
    script:
        "../scripts/drift_stubs.py"


rule drift_reconstruction:
    input:
        stubs=reuse(RESULTS / "tables/drift_stubs.csv"),
        costs=reuse([RESULTS / f"costs/{name}.{tool}.json" for tool in CONFIG.hardware.tools for name in HYBRID_DESIGNS]),
    output:
        **get_figure_paths("drift_reconstruction"),
    log:
        RESULTS / "logs/drift/reconstruction.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        code=track_script("drift_reconstruction"),
    script:
        "../scripts/drift_reconstruction.py"


rule drift_throughput:
    input:
        USER_NETWORKS,
    output:
        **get_figure_paths("drift_throughput"),
    log:
        RESULTS / "logs/drift/throughput.log",
    conda:
        MAIN_ENV
    threads: workflow.cores
    resources:
        mem_mb=1000 + max(DRIFT.batch_hits) // 10_000,
        runtime=30,
        gpu=EVENT_GPUS,
    params:
        code=track_script("drift_throughput"),
        reconstruction=serialize_settings(DRIFT.reconstruction),
        simulation=serialize_settings(DRIFT.simulation),
        batch_hits=DRIFT.batch_hits,
        seed=CONFIG.seed,
    script:
        "../scripts/drift_throughput.py"


rule drift_simulator:
    input:
        runs=DRIFT.runs,
    output:
        **get_figure_paths("drift_simulator"),
    log:
        RESULTS / "logs/drift/simulator.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=lambda wildcards, input: 1500 + 10 * int(input.size_mb),
        runtime=10,
    params:
        code=track_script("drift_simulator"),
        geometry=serialize_settings(DRIFT.reconstruction.geometry),
        simulation=serialize_settings(DRIFT.simulation),
        seconds=DRIFT.seconds,
        seed=CONFIG.seed,
    script:
        "../scripts/drift_simulator.py"


rule drift_display:
    input:
        USER_NETWORKS,
    output:
        **get_figure_paths("drift_display"),
    log:
        RESULTS / "logs/drift/display.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=5,
        gpu=EVENT_GPUS,
    params:
        code=track_script("drift_display"),
        reconstruction=serialize_settings(DRIFT.reconstruction),
        simulation=serialize_settings(DRIFT.simulation),
        seed=CONFIG.seed,
    script:
        "../scripts/drift_display.py"
