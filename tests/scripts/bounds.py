import gc
import threading

run = ranklog.init(id="r", world_size=1)
run.define_metric("*", reduce="sum")
steps, stop = 0, False


def chatter():
    global steps
    while not stop:
        run.log({"x": 1.0}, step=steps)
        steps += 1
        time.sleep(0.001)


thread = threading.Thread(target=chatter)
thread.start()
for number in range(200):
    if (pid := os.fork()) == 0:
        gc.collect()
        if number % 2:
            run.log({"forked": 1}, step=0)
        gc.collect()
        (sys.exit if number % 4 < 2 else os._exit)(0)
    assert os.waitpid(pid, 0)[1] == 0
stop = True
thread.join()
report([steps, run.history("forked")])
wait_for("end")
