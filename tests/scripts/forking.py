def train(rank, trial):
    os.environ.update(RANK=str(rank), WORLD_SIZE="3")
    run = handle or ranklog.init()
    run.log({"x": 10 * trial + rank}, step=0)
    if (worker := os.fork()) == 0:  # as a loader's worker
        run.log({"helped": run.rank}, step=0)
        run.flush()
        os._exit(0)
    os.waitpid(worker, 0)
    run.finish()


how = sys.argv[1]
for trial in range(2):
    handle = ranklog.init() if how == "handle" else None
    own = {"parent first": 0, "parent last": 2}.get(how)
    children = []
    for rank in {0, 1, 2} - {own}:
        if how == "set before":
            os.environ["RANK"] = str(rank)
        children.append(os.fork())
        if children[-1] == 0:
            train(rank, trial)
            os._exit(0)
    if own is not None:
        train(own, trial)
    for child in children:
        os.waitpid(child, 0)
    if handle:
        handle.finish()
