from avconflict import Decoder


class Favour(Decoder):
    word: str = "Yes"
    by: float = 1

    def choose(self, step):
        logits = step.logits.clone()
        if not step.answer.tokens:
            logits[step.family.tokenizer.encode(self.word, add_special_tokens=False)[0]] += self.by
        return logits
