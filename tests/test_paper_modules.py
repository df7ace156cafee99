"""The papers' modules against naive float64 loops."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from voxwise.nets import attention
from voxwise.nets.botnet import MHSA
from voxwise.nets.cdtransformer import CAM, IdFN
from voxwise.nets.convolution import DynamicConv
from voxwise.nets.merging import APSM
from voxwise.nets.sdr_former import BCIM
from voxwise.training.objectives import cccl_loss, shuffle_slices


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def volume(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def voxels(x):
    return list(itertools.product(*map(range, x.shape[2:])))


def one_query(q, keys, values, heads, bias=0):
    q, keys, values = q.view(heads, -1), keys.view(len(keys), heads, -1), values.view(len(values), heads, -1)
    weights = ((keys * q).sum(dim=2) / math.sqrt(q.shape[1]) + bias).softmax(dim=0)
    return (weights[..., None] * values).sum(dim=0).flatten()


def naive_attention(layer, x, together, bias=None):
    y, case = torch.zeros_like(x), len(x) - 1
    qkv = {at: layer.qkv(x[case, :, *at]).chunk(3) for at in voxels(x)}
    for at in voxels(x):
        others = [other for other in voxels(x) if together(at, other)]
        keys, values = (torch.stack([qkv[other][part] for other in others]) for part in (1, 2))
        extra = torch.stack([bias(at, other) for other in others]) if bias else 0
        y[case, :, *at] = layer.project(one_query(qkv[at][0], keys, values, layer.heads, extra))
    return y[case]


@pytest.mark.parametrize("shape", [(2, 14, 7), (2, 9, 16), (3, 4, 5)])
def test_grid_attention(shape):
    layer, x = attention.GridAttention(8, 2).double(), volume(2, 8, *shape)
    steps = [math.ceil(size / 7) for size in shape]
    expected = naive_attention(layer, x, lambda a, b: all((a[axis] - b[axis]) % steps[axis] == 0 for axis in (1, 2)))
    assert torch.allclose(layer(x)[1], expected)


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("shape", [(4, 8, 4), (3, 7, 5), (1, 3, 9)])
def test_window_attention(shape, shifted):
    window = (2, 4, 3)
    layer, x = attention.WindowAttention(8, 2, window, shifted).double(), volume(2, 8, *shape)
    table = layer.position_bias.detach().normal_().view(2, 3, 7, 5)

    def cell(at):
        return [
            (i - (side // 2 if shifted and size > side else 0)) // side
            for i, side, size in zip(at, window, shape, strict=True)
        ]

    def bias(a, b):
        return table[:, *(i - j + side - 1 for i, j, side in zip(a, b, window, strict=True))]

    assert torch.allclose(layer(x)[1], naive_attention(layer, x, lambda a, b: cell(a) == cell(b), bias))


def check_against_summary(layer, x, summary):
    keys, values = layer.kv(layer.norm(torch.stack(summary))).chunk(2, dim=1)
    y = layer(x)
    for at in voxels(x):
        assert torch.allclose(y[0, :, *at], layer.project(one_query(layer.q(x[0, :, *at]), keys, values, layer.heads)))


def test_spatial_reduction_attention():
    layer, x = attention.ReductionAttention(8, 2, (1, 2, 2)).double(), volume(1, 8, 2, 5, 4)
    padded = F.pad(x, (0, 0, 0, 1))[0]
    blocks = [padded[:, d : d + 1, h : h + 2, w : w + 2] for d in range(2) for h in (0, 2, 4) for w in (0, 2)]
    check_against_summary(
        layer,
        x,
        [(layer.reduce.weight * block).flatten(1).sum(dim=1) + layer.reduce.bias for block in blocks],
    )


def test_pyramid_pooling_attention():
    layer, x, summary = attention.PyramidAttention(8, 2).double(), volume(1, 8, 6, 6, 6), []
    for side, position in zip((1, 2, 3, 6), layer.positions, strict=True):
        pooled = x.view(1, 8, side, 6 // side, side, 6 // side, side, 6 // side).mean(dim=(3, 5, 7))
        pooled = pooled + F.conv3d(pooled, position.weight, position.bias, padding=1, groups=8)
        summary += [pooled[0, :, *at] for at in voxels(pooled)]
    check_against_summary(layer, x, summary)


def test_botnet_attention_uses_relative_positions():
    layer, x = MHSA(8, 8, 3, 1).double(), volume(1, 8, 2, 3, 2)
    q, k, v = torch.stack([layer.qkv(x[0, :, *at]) for at in voxels(x)]).chunk(3, dim=1)
    for index, at in enumerate(voxels(x)):
        r = torch.stack(
            [sum(layer.relative[axis, other[axis] - at[axis] + 8] for axis in range(3)) for other in voxels(x)]
        )
        assert torch.allclose(layer(x)[0, :, *at], one_query(q[index], k + r.repeat(1, 4), v, 4))


def naive_cam(cam, x):
    """One case, (C, D, H, W)."""

    def project(weight, maps):
        return torch.einsum("oc,cdhw->odhw", weight, maps)

    def attend_along(axis, qkv, inverse_d):
        heads = []
        for head, (q, k, v) in enumerate(zip(*(part.chunk(cam.heads) for part in qkv.chunk(3)), strict=True)):
            rows = []
            for query in q.unbind(axis):
                cosines = torch.stack([(query * key).sum() / query.norm() / key.norm() for key in k.unbind(axis)])
                weights = (cosines * inverse_d[head]).softmax(dim=0)
                rows.append(sum(weight * value for weight, value in zip(weights, v.unbind(axis), strict=True)))
            heads.append(torch.stack(rows, dim=axis))
        return torch.cat(heads)

    inverse_d, qkv = cam.inverse_d.view(4, -1), project(cam.qkv.weight, x)
    y_s = project(cam.fuse.weight, torch.cat([attend_along(axis, qkv, inverse_d[axis - 1]) for axis in (1, 2, 3)]))
    return project(cam.project.weight, attend_along(0, project(cam.depth_qkv.weight, y_s), inverse_d[3]))


def test_cam_and_its_gradient():
    cam, x = CAM(8, 2).double(), (10 * volume(2, 8, 3, 4, 5)).requires_grad_()
    cam.inverse_d.detach().uniform_(1, 5)
    found, expected = cam(x), torch.stack([naive_cam(cam, case) for case in x])
    assert torch.allclose(found, expected, atol=1e-5)
    weights = torch.randn_like(found)
    gradients = [torch.autograd.grad((y * weights).sum(), x)[0] for y in (found, expected)]
    assert torch.allclose(*gradients, atol=1e-5)


def test_idfn_sums_three_streams():
    idfn, x = IdFN(8).double(), volume(1, 8, 3, 4, 5)
    w_s = torch.sigmoid((x * idfn.w_s[0].weight).sum(dim=1, keepdim=True) + idfn.w_s[0].bias)
    w_d = torch.sigmoid(idfn.w_d[2](idfn.w_d[0](x.mean(dim=(2, 3, 4))).relu())).view(1, 8, 1, 1, 1)
    assert torch.allclose(idfn(x), idfn.local(x) + w_s * x + w_d * x)


def test_bcim_follows_equation_1():
    bcim, f_c, f_v = BCIM(4).double().eval(), volume(2, 4, 3, 6, 8), volume(2, 4, 3, 3, 4)
    u_v, d_c = F.interpolate(f_v, (3, 6, 8), mode="trilinear"), F.avg_pool3d(f_c, (1, 2, 2))
    high, low = bcim(f_c, f_v)
    assert torch.allclose(high, bcim.w_c(torch.cat([f_c, bcim.c(f_c) * u_v], dim=1)))
    assert torch.allclose(low, bcim.w_v(torch.cat([f_v, bcim.v(f_v) * d_c], dim=1)))


def test_apsm_weighs_present_phases_by_a_softmax_for_each_channel():
    apsm, features = APSM(3, 4).double().eval(), volume(1, 3, 4, 2, 2, 2)
    features[:, 1] = 0
    m = apsm.descriptors(apsm.refine(features.flatten(1, 2)).mean(dim=(2, 3, 4))).view(3, 4).exp()
    expected = [features[0, k] * (m[k] / (m[0] + m[2])).view(4, 1, 1, 1) for k in range(3)]
    assert torch.allclose(apsm(features, torch.tensor([[True, False, True]]))[0], torch.cat(expected))


def test_dynamic_convolution_gives_each_phase_its_own_kernel():
    conv, x, phases = DynamicConv(2, 3, phases=3).double(), volume(4, 2, 3, 4, 5), [2, 0, 2, 0]
    y = conv(x, torch.tensor(phases))
    for index, phase in enumerate(phases):
        kernel = (conv.routing[phase].softmax(dim=0)[:, None] * conv.kernels).sum(dim=0).view(3, 2, 3, 3, 3)
        assert torch.allclose(y[index], F.conv3d(x[index], kernel, padding=1))


def test_cccl_loss_has_its_closed_form():
    # Each view matches its positive exactly, and is orthogonal to the other class: 2 or 4 negatives.
    z, labels = torch.tensor([[3.0, 0], [1, 0], [0, 2]]), torch.tensor([0, 0, 1])
    expected = (2 * math.log(1 + 2 * math.exp(-2)) + math.log(1 + 4 * math.exp(-2))) / 3
    assert cccl_loss(z, 5 * z, labels, temperature=0.5).item() == pytest.approx(expected)


def test_cccl_with_one_class_is_zero_and_has_a_finite_gradient():
    z = torch.randn(4, 8, requires_grad=True)
    loss = cccl_loss(z, torch.randn(4, 8), torch.zeros(4, dtype=torch.long), 0.1)
    loss.backward()
    assert loss.item() == 0
    assert z.grad.isfinite().all()


def test_every_phase_gets_the_same_slice_order_along_one_axis():
    x = torch.from_numpy(np.indices((6, 7, 8))).expand(24, -1, -1, -1, -1)
    x = torch.cat([x, x + 100], dim=1)
    shuffled = shuffle_slices(x, np.random.default_rng(0))
    assert torch.equal(shuffled[:, :3] + 100, shuffled[:, 3:])
    changed = (shuffled[:, :3] != x[:, :3]).flatten(2).any(dim=2)
    assert (changed.sum(dim=1) == 1).all()
    assert changed.any(dim=0).all()
    assert torch.equal(shuffled.flatten(2).sort().values, x.flatten(2).sort().values)
