import pytest
import torch

from speaker_trainers.models.moments import masked_moments


@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
def test_moments_and_their_gradient_are_those_of_the_real_frames(precision, tolerance):
    torch.manual_seed(0)
    lengths, weights = [300, 7, 1], torch.randn(2, 3, 5)
    x = (torch.randn(3, 300, 5) + 2).to(precision).requires_grad_()
    mask = (torch.arange(300) < torch.tensor(lengths)[:, None]).float()[:, :, None]
    clips = [clip[:length].float() for clip, length in zip(x, lengths, strict=True)]
    expected = torch.stack([torch.stack([clip.mean(0), clip.var(0, correction=0)]) for clip in clips], dim=1)

    found = torch.stack(masked_moments(x, mask))[:, :, 0]

    gradients = [torch.autograd.grad((each * weights).sum(), x)[0].float() for each in (found, expected)]
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
    torch.testing.assert_close(*gradients, atol=tolerance, rtol=tolerance)
    assert not gradients[0][1, 7:].any()
