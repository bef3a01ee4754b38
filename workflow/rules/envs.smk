# QKeras and HGQ cannot share an environment. Each is built from its pins on first use, by uv or by --sdm conda.


rule environments:
    input:
        expand(".envs/{library}/pins.txt", library=QNN_LIBRARIES),
    localrule: True


rule environment:
    input:
        ROOT / "envs/{library}.txt",
    output:
        ".envs/{library}/pins.txt",
    log:
        ".envs/{library}.log",
    wildcard_constraints:
        library="|".join(QNN_LIBRARIES),
    params:
        python=sys.version_info[:2],
    localrule: True
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=30,
    script:
        "../scripts/environment.py"
