import sys

import kornia
import torch

device = "cuda:1" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
images = torch.rand(2, 3, 16, 16, device=device, requires_grad=True)
augment = kornia.augmentation.AugmentationSequential(
    kornia.augmentation.ColorJiggle(0.1, 0.1, 0.1, 0.1, p=1.0),
    kornia.augmentation.RandomAffine(20.0, p=1.0),
    kornia.augmentation.RandomHorizontalFlip(),
)
shift = torch.tensor([[[1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]] * 2)  # planted
shifted = kornia.geometry.warp_affine(augment(images), shift if sys.argv[1] == "bug" else shift.to(device), (16, 16))
edges = kornia.filters.sobel(kornia.color.rgb_to_grayscale(kornia.filters.gaussian_blur2d(shifted, (3, 3), (1.0, 1.0))))
loss = edges.mean() + kornia.losses.ssim_loss(shifted, images, 5)
loss.backward()
print("result", images.grad.device, (loss + images.grad.abs().sum()).item())
