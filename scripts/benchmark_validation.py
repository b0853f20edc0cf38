"""Validation decoding on a CPU with and without the faster layers, in turns, from a trained checkpoint."""

import argparse
import time

import torch
from fairseq import checkpoint_utils
from measure import hardware

import ccl_fairseq.tasks  # noqa: F401
from ccl_fairseq.kernels.cpu import reuse_large_blocks
from ccl_fairseq.kernels.fairseq_layers import sped_up
from ccl_fairseq.tasks.probe import probe_batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="of a run with ccl_translation")
    torch.set_num_threads(1)
    reuse_large_blocks()
    (model,), cfg, task = checkpoint_utils.load_model_ensemble_and_task([parser.parse_args().checkpoint])
    task.load_dataset("valid")
    batches = list(task.get_batch_iterator(task.dataset("valid"), max_tokens=4096).next_epoch_itr(shuffle=False))
    probe_batch(model, task.build_criterion(cfg.criterion), batches[0], seed=1)  # the trial that training makes
    print(f"On {hardware('cpu')}:\n\n| Beam | fairseq's, s | Ours, s | Same translations |\n|---|---|---|---|")
    for beam in (1, 5):
        generator = task.build_generator([model], argparse.Namespace(beam=beam, max_len_a=1.2, max_len_b=10))
        seconds, tokens = [0.0, 0.0], [list[list[int]]() for _ in range(2)]
        for batch in batches:
            for ours in (False, True):
                start = time.perf_counter()
                with sped_up(model, ours):
                    tokens[ours] += [
                        each[0]["tokens"].tolist() for each in task.inference_step(generator, [model], batch)
                    ]
                seconds[ours] += time.perf_counter() - start
        same = sum(first == second for first, second in zip(*tokens, strict=True))
        print(f"| {beam} | {seconds[0]:.2f} | {seconds[1]:.2f} | {same:,} of {len(tokens[0]):,} |")


if __name__ == "__main__":
    main()
