"""Tiny models, data and trainers of transformers and TRL, made alike each time."""

import random

import datasets
import peft
import torch
import torch.nn.functional as F
import transformers
import trl
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = [f"w{number}" for number in range(60)]
VOCABULARY = len(WORDS) + 3


def tokenizer():
    vocabulary = {word: n for n, word in enumerate(["<pad>", "<eos>", "<unk>", *WORDS])}
    core = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>"
    )


def llama(**sizes):
    transformers.set_seed(0)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 16, "intermediate_size": 24} | sizes
    heads = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    tokens = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    config = transformers.LlamaConfig(initializer_range=0.2, **sizes, **heads, **tokens)
    return transformers.LlamaForCausalLM(config)


def texts(count, seed, **fields):
    """Each field has from two words up to its number."""
    rng = random.Random(seed)
    return [
        {
            name: " " + " ".join(rng.choices(WORDS, k=rng.randint(2, n)))
            for name, n in fields.items()
        }
        for _ in range(count)
    ]


def arguments(kind, folder, **settings):
    usual = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 3, "max_steps": 6}
    usual |= {"learning_rate": 1e-2, "logging_steps": 1, "save_strategy": "no", "report_to": []}
    usual |= {"eval_strategy": "steps", "eval_steps": 3, "use_cpu": True, "disable_tqdm": True}
    return kind(str(folder), **usual | {"bf16": False} | settings)


def plain(folder, kind=transformers.Trainer, *, options=None, **settings):
    words = tokenizer()
    train, test = (
        [words(row["text"]) for row in texts(count, count, text=14)] for count in (18, 7)
    )
    return kind(
        llama(),
        arguments(transformers.TrainingArguments, folder, **settings),
        transformers.DataCollatorForLanguageModeling(words, mlm=False),
        **{"train_dataset": train, "eval_dataset": test} | (options or {}),
    )


class Weighted(transformers.Trainer):
    """As people write one: class weights, a second term, and some logging."""

    weights = torch.linspace(0.5, 2, 3)

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        entropy = F.cross_entropy(outputs.logits.view(-1, 3), labels, weight=self.weights)
        if torch.isnan(entropy):
            raise ValueError("the loss is NaN")
        self.seen.append(entropy.detach())
        if model.training and self.state.global_step % 2 == 0:
            self.log({"right": (outputs.logits.argmax(1) == labels).float().mean().item()})
        loss = entropy + 0.1 * outputs.logits.square().sum() / len(labels)
        return (loss, outputs) if return_outputs else loss


def classifier(folder, **settings):
    words = tokenizer()
    train, test = (
        [{**words(row["text"]), "label": len(row["text"]) % 3} for row in texts(n, n, text=14)]
        for n in (17, 7)
    )
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    sizes |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "initializer_range": 0.2}
    config = transformers.BertConfig(
        vocab_size=VOCABULARY, num_attention_heads=2, num_labels=3, **sizes
    )
    trainer = Weighted(
        transformers.BertForSequenceClassification(config),
        arguments(transformers.TrainingArguments, folder, **{"optim": "sgd"} | settings),
        transformers.DataCollatorWithPadding(words),
        train,
        test,
        compute_metrics=lambda found: {"mean_logit": found.predictions.mean()},
    )
    trainer.seen = []
    return trainer


def seq2seq(folder, **settings):
    words = tokenizer()
    train, test = (
        [
            {**words(row["source"]), "labels": words(row["target"])["input_ids"]}
            for row in texts(count, count, source=12, target=7)
        ]
        for count in (18, 7)
    )
    transformers.set_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=VOCABULARY, dropout_rate=0.0, decoder_start_token_id=0, **sizes
    )
    model = transformers.T5ForConditionalGeneration(config)
    return transformers.Seq2SeqTrainer(
        model,
        arguments(transformers.Seq2SeqTrainingArguments, folder, **settings),
        transformers.DataCollatorForSeq2Seq(words, model),
        train,
        test,
        compute_metrics=lambda found: {"labels": found.label_ids.sum()},
    )


def _of_trl(kind, config, folder, fields, settings, *, lora, **options):
    train, test = (datasets.Dataset.from_list(texts(n, n, **fields)) for n in (18, 7))
    adapter = peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules="all-linear")
    return kind(
        llama(),
        args=arguments(config, folder, **settings),
        train_dataset=train,
        eval_dataset=test,
        processing_class=tokenizer(),
        peft_config=adapter if lora else None,
        **options,
    )


def sft(folder, *, lora=True, **settings):
    fields = {"prompt": 9, "completion": 9}
    return _of_trl(trl.SFTTrainer, trl.SFTConfig, folder, fields, settings, lora=lora)


def dpo(folder, *, lora=True, **settings):
    fields = {"prompt": 6, "chosen": 7, "rejected": 7}
    options = {} if lora else {"ref_model": llama()}
    return _of_trl(trl.DPOTrainer, trl.DPOConfig, folder, fields, settings, lora=lora, **options)
