"""PyTorch programs to rehearse, or to run on a GPU: programs.py NAME...

With no name, lists them. The healthy ones follow the styles of common tutorials, and
verdicts.py says which nodes can run the others.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, TensorDataset

GPU = "cuda"
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def batches(*shape, classes=10, count=32, **options):
    data = TensorDataset(torch.randn(count, *shape), torch.randint(classes, (count,)))
    return DataLoader(data, batch_size=16, shuffle=True, **options)


def perceptron():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))


def train(model, loader, optimizer=torch.optim.Adam):
    model.to(GPU).train()
    optimizer = optimizer(model.parameters(), lr=1e-3)
    for inputs, labels in loader:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(inputs.to(GPU)), labels.to(GPU))
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.3f}")
    return optimizer


# Healthy


@program
def linear_regression():
    x = torch.linspace(-1, 1, 200, device=GPU)
    weight = torch.zeros((), device=GPU, requires_grad=True)
    for _ in range(20):
        ((weight * x - 3 * x) ** 2).mean().backward()
        with torch.no_grad():
            weight -= 0.1 * weight.grad
            weight.grad = None
    print(weight.item())


@program
def classifier_with_workers():
    train(perceptron(), batches(1, 28, 28, num_workers=2, pin_memory=True))


@program
def convolutions_with_benchmark():
    torch.backends.cudnn.benchmark = True
    layers = [nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25), nn.Flatten()]
    train(nn.Sequential(*layers, nn.LazyLinear(10)), batches(1, 28, 28), torch.optim.Adadelta)


@program
def resnet():
    import torchvision

    assert torch.backends.cudnn.is_available() and torch.backends.cudnn.enabled
    train(torchvision.models.resnet18(num_classes=10), batches(3, 224, 224), torch.optim.SGD)


@program
def mixed_precision():
    model = perceptron().to(GPU)
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.cuda.amp.GradScaler()
    for inputs, labels in batches(784):
        with torch.autocast(GPU, torch.float16):
            loss = functional.cross_entropy(model(inputs.to(GPU)), labels.to(GPU))
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()


@program
def recurrent_networks():
    words = nn.Embedding(1000, 32).to(GPU)(torch.randint(1000, (20, 8), device=GPU))
    for kind in nn.LSTM, nn.GRU, nn.RNN:
        network = kind(32, 64, num_layers=2, dropout=0.2, bidirectional=True).to(GPU)
        network(words)[0].sum().backward(retain_graph=True)


@program
def translation():
    model = nn.Transformer(64, 4, 2, 2, 128, batch_first=True).to(GPU)
    source, target = torch.randn(2, 8, 10, 64, device=GPU)
    mask = model.generate_square_subsequent_mask(10).to(GPU)
    model(source, target, tgt_mask=mask).mean().backward()
    torch.optim.AdamW(model.parameters(), fused=True).step()


@program
def attention():
    query = torch.randn(2, 8, 128, 64, device=GPU, dtype=torch.float16, requires_grad=True)
    functional.scaled_dot_product_attention(query, query, query, is_causal=True).sum().backward()


@program
def adversarial_networks():
    forger = nn.Sequential(nn.ConvTranspose2d(16, 3, 4), nn.BatchNorm2d(3), nn.Tanh()).to(GPU)
    judge = nn.Sequential(nn.Conv2d(3, 1, 4), nn.Sigmoid()).to(GPU)
    scores = judge(forger(torch.randn(8, 16, 1, 1, device=GPU))).view(-1)
    functional.binary_cross_entropy(scores, torch.ones_like(scores)).backward()
    print(scores.mean().item())


@program
def variational_autoencoder():
    encoder, decoder = nn.Linear(784, 40).to(GPU), nn.Linear(20, 784).to(GPU)
    pictures = torch.rand(16, 784).to(GPU)
    mean, log_variance = encoder(pictures).chunk(2, 1)
    drawn = decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
    functional.binary_cross_entropy_with_logits(drawn, pictures).backward()


@program
def policy_gradient():
    logits = nn.Linear(4, 2).to(GPU)(torch.randn(1, 4, device=GPU))
    choices = torch.distributions.Categorical(logits.softmax(-1))
    action = choices.sample()
    (-choices.log_prob(action)).backward()
    print(action.item())


@program
def segmentation():
    down = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.AvgPool2d(2))
    up = nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(8, 5, 1))
    model = nn.Sequential(down, up).to(GPU, memory_format=torch.channels_last)
    masks = torch.randint(5, (4, 32, 32), device=GPU)
    functional.cross_entropy(model(torch.randn(4, 3, 32, 32, device=GPU)), masks).backward()


@program
def checkpoint_and_evaluate():
    model = perceptron()
    optimizer = train(model, batches(784))
    with tempfile.TemporaryDirectory() as folder:
        torch.save([model.state_dict(), optimizer.state_dict()], f"{folder}/saved.pt")
        model.load_state_dict(torch.load(f"{folder}/saved.pt", map_location=GPU)[0])
    with torch.inference_mode():
        right = sum((model(x.to(GPU)).argmax(1) == y.to(GPU)).sum() for x, y in batches(784))
    print(f"accuracy {right / 32:.1%}")


@program
def one_rank():
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29531")
    torch.distributed.init_process_group("nccl", rank=0, world_size=1)
    train(nn.parallel.DistributedDataParallel(perceptron().to(GPU), [0]), batches(784))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


@program
def streams_and_timing():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.stream(torch.cuda.Stream()):
        start.record()
        matrix = torch.randn(512, 512).pin_memory().to(GPU, non_blocking=True)
        matrix @ matrix
        end.record()
    torch.cuda.synchronize()
    print(2 * 512**3 / start.elapsed_time(end), torch.cuda.memory_summary())


@program
def graph():
    model, inputs = perceptron().to(GPU), torch.randn(16, 784, device=GPU)
    model(inputs)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        model(inputs)
    captured.replay()


@program
def spectrum():
    signal = torch.randn(4, 16000, device=GPU)
    window = torch.hann_window(400, device=GPU)
    print(torch.stft(signal, 400, window=window, return_complex=True).abs().shape)


@program
def principal_components():
    print(torch.linalg.svd(torch.randn(100, 20, device=GPU), full_matrices=False).S)


@program
def nearest_neighbours():
    points = torch.randn(500, 16, device=GPU)
    distances, indices = torch.cdist(points, points).topk(5, largest=False)
    print(indices[distances > 0].unique(), points.sort(0).values.cumsum(0)[-1])


@program
def saved_activations():
    from torch.utils.checkpoint import checkpoint

    inputs = torch.randn(16, 784, device=GPU, requires_grad=True)
    checkpoint(perceptron().to(GPU), inputs, use_reentrant=False).sum().backward()


@program
def device_report():
    print(torch.cuda.is_available(), torch.cuda.device_count(), torch.cuda.mem_get_info())
    print(torch.cuda.get_device_properties(0), torch.backends.cudnn.version())


@program
def language_model():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = os.environ.get("MODEL", "distilbert/distilgpt2")
    inputs = AutoTokenizer.from_pretrained(name)("A kiln is", return_tensors="pt").to(GPU)
    model = AutoModelForCausalLM.from_pretrained(name).to(GPU)
    assert model(**inputs).logits.shape[-1] == 50257
    model.generate(**inputs, max_new_tokens=3)


@program
def triton_kernel():
    global language
    import triton
    from triton import language

    @triton.jit
    def double(pointer, size: language.constexpr):
        at = pointer + language.arange(0, size)
        language.store(at, 2 * language.load(at))

    double[(1,)](torch.ones(128, device=GPU), 128)


@program
def compiled():
    torch.compile(lambda x: x.sin() + x.cos())(torch.randn(1000, device=GPU))


# Those that some nodes cannot run, and one that a rehearsal cannot judge


@program
def flash_attention_in_bfloat16():
    query = torch.randn(2, 8, 128, 64, device=GPU, dtype=torch.bfloat16)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        functional.scaled_dot_product_attention(query, query, query)


@program
def model_of_40_gb():
    with torch.device(GPU):
        model = nn.Sequential(*(nn.Linear(10000, 10000) for _ in range(100)))
        with torch.no_grad():
            model(torch.randn(8, 10000))


@program
def compiled_without_a_compiler():
    caches = dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"], tempfile.mkdtemp())
    environment = {**os.environ, **caches, "PATH": "/nowhere"}
    environment.pop("CC", None)
    sys.exit(subprocess.run([sys.executable, __file__, "compiled"], env=environment).returncode)


def load_extension(name):
    major = torch.version.cuda.split(".")[0]
    ctypes.CDLL("libcudart.so." + ("11.0" if major == "11" else major), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(Path(os.environ["EXTENSIONS"], f"lib{name}.so")))


def call_extension(name):
    numbers = torch.ones(32, device=GPU)
    load_extension(name).twice(ctypes.c_void_p(numbers.data_ptr()))
    numbers.add_(1)  # PyTorch finds the error at its own next launch


@program
def extension_left_alone():
    load_extension("sm_80")
    torch.ones(32, device=GPU)


@program
def extension_for_sm_80():
    call_extension("sm_80")


@program
def extension_as_ptx():
    call_extension("compute_75")


@program
def asserted_value():
    assert torch.ones(1000, device=GPU).sum().item() == 1000


if __name__ == "__main__":
    for name in sys.argv[1:]:
        PROGRAMS[name]()
        torch.backends.cudnn.benchmark = False
    if sys.argv[1:]:
        print("peak", torch.cuda.max_memory_reserved())
    else:
        print(*PROGRAMS, sep="\n")
