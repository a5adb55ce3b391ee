# Written by pinbump.
# This passes on torch 2.11.0, and fails on torch 2.12.0.
import torch

x0 = torch.empty([1, 2, 2], dtype=torch.float32, device="meta")
x1 = torch.empty([1, 2, 2], dtype=torch.int32, device="meta")
torch.ops.aten.bmm.default(*(x0, x1), **{})
