# The variants' results beside the baseline's.


include: "variants_inputs.smk"


rule variants:
    input:
        unpack(list_changed_results),
    output:
        changes=RESULTS / "tables/variants.csv",
        tables=directory(RESULTS / "tables/variants"),
    log:
        RESULTS / "logs/variants/tables.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        code=track_script("variants"),
        changes=CONFIG.variants,
    script:
        "../scripts/variants.py"


rule trigger_variants:
    input:
        baseline=rules.students.output[0],
        variants=list_changed_student_tables,
    output:
        **get_figure_paths("trigger_variants"),
    log:
        RESULTS / "logs/variants/students.log",
    conda:
        MAIN_ENV
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        code=track_script("trigger_variants"),
    script:
        "../scripts/trigger_variants.py"
