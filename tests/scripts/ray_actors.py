import ray


@ray.remote(num_cpus=0)
class Worker:
    def step(self, dies):
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)


ray.init(num_cpus=0, include_dashboard=False, object_store_memory=10**8, _node_ip_address="127.0.0.1")
variables = [{"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_PORT": "1"} for rank in range(2)]
workers = [Worker.options(runtime_env={"env_vars": each}).remote() for each in variables]
ray.get([worker.step.remote(False) for worker in workers])
run = ranklog.init(id="job")
run.log({"reward": 1.0})
wait_for("joined")
ray.get([worker.step.remote(rank == 1) for rank, worker in enumerate(workers)])
