from .trainer.ccl_trainer import CCLSeq2SeqTrainer as CCLSeq2SeqTrainer
from .trainer.ccl_trainer import CCLTrainer as CCLTrainer
from .trainer.ccl_trainer import CCLTrainingArguments as CCLTrainingArguments
