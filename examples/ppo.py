"""PPO mini-batches on a tiny GPT-2 with a value head. The reward is for even tokens."""

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

import gaugeboard as gb
from gaugeboard import quantities as q


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        config = GPT2Config(
            vocab_size=20, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
        )
        self.body, self.value = GPT2LMHeadModel(config), nn.Linear(32, 1)

    def forward(self, tokens):
        """The log-probability and the value of each token after the first."""
        out = self.body(tokens[:, :-1], output_hidden_states=True)
        log_p = out.logits.log_softmax(-1).gather(2, tokens[:, 1:, None])[..., 0]
        return log_p, self.value(out.hidden_states[-1])[..., 0]


torch.manual_seed(0)
policy = Policy().eval()
optimizer = torch.optim.Adam(policy.parameters(), 1e-3)
stats = q.TensorStats(name="advantage")

with gb.Board(policy, optimizer, quantities=[q.GradSNR(), q.ExampleGradients(), stats]) as board:
    for _ in range(8):
        with torch.no_grad():
            tokens = policy.body.generate(
                torch.ones(16, 1).long(), do_sample=True, max_new_tokens=8, pad_token_id=0
            )
            old_log_p, old_values = policy(tokens)
        mask = tokens[:, :-1] != 0  # nothing counts after the end token
        rewards = (tokens[:, 1:] % 2 == 0).float()
        advantages = gb.masked_whiten(rewards - old_values, mask)
        for rows in torch.randperm(16).split(8):
            log_p, values = policy(tokens[rows])
            ratio, advantage = (log_p - old_log_p[rows]).exp(), advantages[rows]
            losses = torch.max(-advantage * ratio, -advantage * ratio.clamp(0.8, 1.2))
            losses = losses + 0.1 * (values - rewards[rows]).square()
            loss = gb.masked_mean(losses, mask[rows])
            stats.update(advantage, mask[rows])
            with board(loss, per_example_loss=losses, mask=mask[rows]):
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        board.log(reward=gb.masked_mean(rewards, mask))

print(gb.load(board.log_dir).scalars[["grad_snr", "advantage_var", "reward"]].dropna())
