"""The tymbal study. `snakemake --cores N` makes every target; each can also be requested by name."""

from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

ROOT = Path(workflow.snakefile).parent


include: "workflow/rules/common.smk"
include: "workflow/rules/envs_inputs.smk"
include: "workflow/rules/calo.smk"
include: "workflow/rules/students.smk"
include: "workflow/rules/baselines.smk"
include: "workflow/rules/hardware.smk"
include: "workflow/rules/trigger.smk"
include: "workflow/rules/rates.smk"
include: "workflow/rules/nplm.smk"
include: "workflow/rules/hybrid.smk"
include: "workflow/rules/drift.smk"
include: "workflow/rules/dqm.smk"
include: "workflow/rules/starting_files.smk"


# Downloads and environments lie outside the results, and the variants share the baseline's.
if not VARIANT:

    include: "workflow/rules/downloads.smk"
    include: "workflow/rules/envs.smk"
    include: "workflow/rules/variants.smk"

    if rules.environment.output[0] != ".envs/{library}/pins.txt":
        exit_with_error("tymbal as a module takes no prefix. Set 'results' in its config.")


include: "workflow/rules/report.smk"


rule all:
    input:
        reuse(REPORTED_RESULTS),
        rules.report.output,
    default_target: True


for rule_name in filter(rules.has, list_rule_names(ROOT / "workflow/rules")):
    RESOLVER.add_rule(rule_name, getattr(rules, rule_name))
if workflow.is_main_process and not VARIANT:
    check_starting_files([globals(), *VARIANT_STUDIES])
