from avconflict import COUNT, Metric, Table, Task


def letter(item):
    return item.final_answer.partition(".")[0].strip()


class TwoOptions(Task):
    metrics = {  # noqa: RUF012
        "accuracy": Metric("Accuracy"),
        "a_rate": Metric("Chose A", lambda item: letter(item) == "A", bad="either"),
    }

    def rows(self, dataset):
        return dataset.yes_no_rows()

    def prompt(self, question, prompting):
        return prompting.prompt(f"{question.text}\nA. Yes\nB. No\nAnswer with a letter.")

    def score(self, item):
        return {"accuracy": letter(item) == {"Yes": "A", "No": "B"}[item.label]}

    def tables(self, results):
        yield from super().tables(results)
        rows = [[own.label, COUNT.cell(len(set(map(letter, own.items.values()))))] for own in results]
        yield Table("variety", "Different answers given", ["Model", "Answers"], rows)
