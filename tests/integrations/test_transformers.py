def test_report_to_finds_the_callback_and_a_stop_request_ends_training(lab):
    job = lab.python("""
        import torch, transformers
        from ranklog.integrations.transformers import RanklogCallback

        class Model(torch.nn.Linear):
            def forward(self, x):
                return {"loss": super().forward(x).sum()}

        def train(report_to, callbacks):
            arguments = transformers.TrainingArguments(
                "out", run_name="named", max_steps=5, logging_steps=1, report_to=report_to, use_cpu=True
            )
            trainer = transformers.Trainer(Model(1, 1), arguments, train_dataset=[{"x": [1.0]}], callbacks=callbacks)
            return trainer.train().global_step

        stopped = ranklog.init(id="stopped")
        stopped.request_stop()
        steps = [train("ranklog", None), train("none", [RanklogCallback(run=stopped, stoppable=True)])]
        open("steps", "w").write(str(steps))
    """)
    job.wait()
    assert (lab.work / "steps").read_text() == "[5, 1]"
    assert [step for step, _ in lab.series("named", "train/loss")] == [1, 2, 3, 4, 5]


def test_a_rank_that_loads_slowly_is_named_with_no_timer_in_the_script(lab):
    source = """
        import torch, transformers
        from ranklog.integrations.transformers import RanklogCallback

        class Model(torch.nn.Linear):
            def forward(self, x, labels, **loss_arguments):  # so each fetch ends in a collective
                return {"loss": super().forward(x).sum()}

        class Data(list):
            def __getitem__(self, index):
                time.sleep(0.3 * int(os.environ["RANK"]))
                return {"x": [1.0], "labels": [1]}

        arguments = transformers.TrainingArguments("out", per_device_train_batch_size=1, max_steps=14, use_cpu=True)
        callbacks = [RanklogCallback()]
        transformers.Trainer(Model(1, 1), arguments, train_dataset=Data(range(64)), callbacks=callbacks).train()
    """
    lab.torchrun(source, 2).wait()
    assert [(alert["kind"], alert["rank"]) for alert in lab.show()["alerts"]] == [("straggler", 1)]
