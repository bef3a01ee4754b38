# The hybrid reconstruction's two networks, and its whole firmware. The hardware rules take designs/ on to costs/.
import json
from dataclasses import replace

from tymbal.drift.hybrid.settings import CLOCK_NS, build_dense_settings

HYBRID = CONFIG.hybrid
HYBRID_TARGET = replace(CONFIG.hardware.target, clock_ns=CLOCK_NS, max_levels=None)
HYBRID_SETTINGS = {name: json.dumps(build_dense_settings(name, getattr(HYBRID, name))) for name in INPUT_BITS}
HYBRID_DIRECTORIES = {name: RESULTS / f"networks/hybrid-{name}" for name in INPUT_BITS}
SHIPPED_NETWORKS = [PACKAGE / f"drift/hybrid/weights/{name}/network.npz" for name in HYBRID_NETWORKS if not HYBRID.train]
HYBRID_DESIGNS = [*HYBRID_NETWORKS, *["hybrid-macrocell"] * HYBRID.synthesise]
HYBRID_RESULTS = [
    *(RESULTS / f"costs/{name}.{tool}.json" for name in HYBRID_DESIGNS for tool in CONFIG.hardware.tools),
    RESULTS / "designs/hybrid-macrocell",
]


rule hybrid:
    input:
        reuse(HYBRID_RESULTS),
    localrule: True


rule hybrid_examples:
    input:
        shipped=SHIPPED_NETWORKS,
    output:
        **{name: RESULTS / f"hybrid/{name}.npz" for name in INPUT_BITS},
    log:
        RESULTS / "logs/hybrid/examples.log",
    priority: STUDENT_PRIORITY
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000 + HYBRID.train * HYBRID.muons // 400,
        runtime=10,
    params:
        code=track_script("hybrid_examples"),
        # A conversion needs only the macro-cells that it is checked on.
        muons=HYBRID.muons if HYBRID.train else 12_000,
        simulation=serialize_settings(CONFIG.drift.simulation),
        geometry=serialize_settings(CONFIG.drift.reconstruction.geometry),
        seed=CONFIG.seed,
    script:
        "../scripts/hybrid_examples.py"


rule hybrid_networks:
    input:
        **{name: reuse(rules.hybrid_examples.output[name]) for name in INPUT_BITS},
        environment=get_qnn_pins("qkeras"),
    output:
        **{name: directory(path) for name, path in HYBRID_DIRECTORIES.items()},
    log:
        RESULTS / "logs/hybrid/networks.log",
    priority: STUDENT_PRIORITY
    conda:
        get_qnn_conda_file("qkeras")
    resources:
        mem_mb=2000 + HYBRID.train * HYBRID.muons // 500,
        runtime=60,
    params:
        code=track_modules("qnn/**/*.py"),
        qnn=build_qnn_command("qkeras"),
        # Snakemake does not notice a change in a param that is a function of the files.
        settings=HYBRID_SETTINGS,
        networks=lambda wildcards, input, output: [
            argument for name in INPUT_BITS for argument in ("--network", input[name], HYBRID_SETTINGS[name], output[name])
        ],
        target=json.dumps({"part": HYBRID_TARGET.part, "clock_ns": CLOCK_NS, "interval": 1}),
        seed=CONFIG.seed,
    shell:
        "{params.qnn} dense {params.networks:q} --target {params.target:q} --seed {params.seed} > {log:q} 2>&1"


rule hybrid_firmware:
    input:
        networks=reuse(list(HYBRID_DIRECTORIES.values())),
        recorded=HYBRID.run or [],
    output:
        directory(RESULTS / "designs/hybrid-macrocell"),
    log:
        RESULTS / "logs/hybrid/firmware.log",
    priority: STUDENT_PRIORITY
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000 + HYBRID.words // 25,
        runtime=10,
    params:
        code=track_script("hybrid_firmware"),
        chamber=HYBRID.chamber,
        words=HYBRID.words,
        target=serialize_settings(HYBRID_TARGET),
        simulation=serialize_settings(CONFIG.drift.simulation),
        geometry=serialize_settings(CONFIG.drift.reconstruction.geometry),
        seed=CONFIG.seed,
    script:
        "../scripts/hybrid_firmware.py"
