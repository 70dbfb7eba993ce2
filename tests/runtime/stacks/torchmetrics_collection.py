import sys

import torch
from torchmetrics import MetricCollection, classification, image, regression

device = "cuda:1" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
kinds = [classification.MulticlassAccuracy, classification.MulticlassF1Score, classification.MulticlassAUROC]
metrics = MetricCollection([kind(num_classes=3) for kind in kinds]).to(device)
similarity = image.StructuralSimilarityIndexMeasure(data_range=1.0).to(device)
correlation = regression.PearsonCorrCoef()  # planted
if sys.argv[1] != "bug":
    correlation.to(device)
for _ in range(2):
    scores, labels = torch.rand(8, 3, device=device).softmax(1), torch.randint(3, (8,), device=device)
    metrics(scores, labels)
    correlation.update(scores[:, 0], scores[:, 1])
    similarity.update(*torch.rand(2, 1, 1, 16, 16, device=device))
total = sum(metrics.compute().values()) + similarity.compute() + correlation.compute()
print("result", total.device, total.item())
