# A variant is this workflow again, as a module with its own config. tymbal.study.reuse decides which files it shares.
VARIANT_STUDIES = []

for variant_name, variant_config in VARIANT_CONFIGS.items():
    variant_module = f"variant {variant_name}"
    variant_prefix = f"{variant_name}."

    module:
        name:
            variant_module
        snakefile:
            str(ROOT / "Snakefile")
        config:
            {**config, "_variant": (variant_name, variant_config)}

    use rule * from variant_module as variant_prefix*

    VARIANT_STUDIES.append(vars(globals()[variant_module]))
    VARIANT_STUDIES[-1]["RESOLVER"].baseline = RESOLVER


def list_changed_results(wildcards):
    """List the results that the variants change, and the baseline's results of the same names."""
    changed = [
        (study["RESOLVER"], path)
        for study in VARIANT_STUDIES
        for path in study["RESOLVER"].list_changed_results(study["REPORTED_RESULTS"])
    ]
    counterparts = {resolver.get_baseline_path(path) for resolver, path in changed}
    return {"variants": [path for _, path in changed], "baseline": sorted(filter(RESOLVER.find_job, counterparts))}


def list_changed_student_tables(wildcards):
    """List the student table of each variant that changes it."""
    tables = [(study["RESOLVER"], str(study["RESULTS"] / "tables/students.csv")) for study in VARIANT_STUDIES]
    return [table for resolver, table in tables if resolver.resolve_path(table) == table]
