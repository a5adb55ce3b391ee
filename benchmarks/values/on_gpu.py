"""A few steps of training on a GPU, as a suite for accuracy.py. It needs torchvision and transformers.

export PINBUMP_ACCELERATOR=cuda
for step in record compare probe; do python accuracy.py $step . WORK python python gpu; done
python accuracy.py faults . WORK python python
"""

import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional


def train(model, loss_of, dtype=torch.float32, **options):
    optimizer = torch.optim.AdamW(model.cuda().parameters(), **options)
    scaler = torch.amp.GradScaler(enabled=dtype == torch.float16, init_scale=16)
    for _ in range(3):
        optimizer.zero_grad()
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            loss = loss_of(model)
        scaler.scale(loss).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    assert loss.isfinite()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_resnet(dtype):
    images, labels = torch.randn(8, 3, 48, 48, device="cuda"), torch.randint(1000, (8,), device="cuda")
    images = functional.pad(functional.interpolate(images, 60, mode="bilinear"), [2] * 4, mode="reflect")
    train(torchvision.models.resnet18(), lambda net: functional.cross_entropy(net(images), labels), dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["llama", "gpt_neox"])
def test_language_model(kind, dtype):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **sizes))
    ids = torch.randint(30000, (2, 64), device="cuda")
    train(model, lambda net: net(ids, labels=ids).loss, dtype, fused=True)
    assert model.eval().generate(ids, max_new_tokens=4, do_sample=True).shape[0] == 2


def test_recurrent():
    x = torch.randn(16, 4, 32, device="cuda")
    train(nn.LSTM(32, 32, 2, dropout=0.1), lambda net: functional.mse_loss(net(x)[0], torch.tanh(x)))


def test_sums_in_no_fixed_order():
    x, index = torch.randn(20000, 8, device="cuda"), torch.randint(4, (20000,), device="cuda")
    total = torch.zeros(4, 8, device="cuda").index_add(0, index, x.requires_grad_())
    assert torch.cumsum(total[index], 1).sum().isfinite()


def test_compiled():
    x = torch.randn(64, 64, device="cuda")
    assert torch.compile(lambda x: functional.softplus(x @ x).sum(0))(x).shape == (64,)
