# The data and models that the study starts from. Each must exist, and no job may replace it.
STARTING_FILES = [
    *(path for name in CONFIG.samples for path in list_sample_sources(name)),
    *CONFIG.user_files,
    *USER_NETWORKS,
    *SHIPPED_NETWORKS,
]
STARTING_FILES = list(dict.fromkeys(map(str, STARTING_FILES)))


def is_result(file, resolvers):
    """Return whether a job of one of `resolvers` would replace `file`, or a directory that holds it."""
    root = RESULTS.resolve()
    # The target of a link, and the link itself.
    paths = {Path(file).resolve(), Path(file).parent.resolve() / Path(file).name}
    inside = [RESULTS / path.relative_to(root) for path in paths if path.is_relative_to(root)]
    candidates = [str(ancestor) for path in inside for ancestor in (path, *path.parents)]
    return any(resolver.find_job(path) for path in candidates for resolver in resolvers)


def check_starting_files(studies):
    """Exit with an error if a file of one of `studies`, the namespaces of their Snakefiles, is missing or at risk."""
    if RESULTS.is_file():
        exit_with_error(f"{RESULTS}: is a file. Name a directory for the results.")
    for file in (file for study in studies for file in study["CONFIG"].user_files):
        if os.path.isdir(file):
            exit_with_error(f"{file}: is a directory. Name a file in it, or in a list {Path(file, '*')}.")
        # Snakemake deletes a job's outputs before it starts, even one that is an input under another name.
        if is_result(file, [study["RESOLVER"] for study in studies]):
            exit_with_error(f"{file}: is an input, and the study would replace it. Copy it elsewhere, or change 'results'.")
    # Snakemake silently keeps the old results of a job whose new input is missing. But a workflow that uses this one
    # as a module may have further rules, which produce the files.
    for file in () if IS_MODULE else (file for study in studies for file in study["STARTING_FILES"]):
        if not os.path.exists(file) and not MANIFEST.is_download(file):
            exit_with_error(f"{file}: no such file. Check its path in the config, which is relative to {os.getcwd()}.")
