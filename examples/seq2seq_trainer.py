"""Seq2SeqTrainer, with accumulation and label smoothing. Needs gaugeboard[trainer]."""

import argparse
import random

import transformers as tf

import gaugeboard as gb
from gaugeboard.corpus import builtin_text, corrupt_spans
from gaugeboard.integrations import GaugeboardCallback

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="google-t5/t5-small")
parser.add_argument("--steps", type=int, default=30)
args = parser.parse_args()

tokenizer = tf.AutoTokenizer.from_pretrained(args.model)
model = tf.T5ForConditionalGeneration.from_pretrained(args.model)
rng = random.Random(0)
pairs = [corrupt_spans(" ".join(text.split()[:40]), rng) for text in builtin_text()]
data = [dict(tokenizer(source, text_target=target)) for source, target in pairs]

trainer = tf.Seq2SeqTrainer(
    model,
    tf.Seq2SeqTrainingArguments(
        "runs/checkpoints",
        max_steps=args.steps,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        label_smoothing_factor=0.1,
        eval_strategy="steps",
        eval_steps=10,
        save_strategy="no",
        report_to=[],
    ),
    data_collator=tf.DataCollatorForSeq2Seq(tokenizer, model),
    train_dataset=data[16:],
    eval_dataset=data[:16],
    processing_class=tokenizer,
)
callback = GaugeboardCallback(trainer, stop_on_error=True)
trainer.add_callback(callback)
trainer.train()
print(gb.report(callback.board.log_dir))
