"""Each limit through the real command, with capped memory. Large inputs are sparse or forged."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import COMMAND, ROOT, write_recipe

from optbench import InputError
from optbench.common import limits
from optbench.data.text import packed_text
from optbench.data.text.user_text import text

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_AS")

HEADER = "optimizer,step,val_loss\n"
GPT = {"type": "gpt", "layers": 1, "width": 8, "heads": 1, "context": 8}
# A process of its own sets the cap, as `preexec_fn` is not safe beside JAX's threads.
CAP = (
    "import os, resource, sys; resource.setrlimit(resource.RLIMIT_AS, (2_048_000_000,) * 2); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)


@pytest.fixture
def capped(tmp_path):
    """Runs the command in 2 GB of address space, and returns its messages."""

    def run(*args, status=2, **options):
        command = [sys.executable, "-c", CAP, *COMMAND, *map(str, args)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=200, **options)
        err = done.stderr.decode()
        assert done.returncode == status and "Traceback" not in err, err
        return err

    yield run
    for path in tmp_path.iterdir():
        if path.is_file():
            path.unlink()


@pytest.fixture
def dry_run(capped, tmp_path):
    def run(status=2, **data):
        model = {"model": GPT} if data["type"] == "text" else {}
        return capped("run", write_recipe(tmp_path, data=data, **model), "--dry-run", status=status)

    return run


def refusal(limit):
    return f"{limit.what}, and the limit is {limit.most:,}\n\nhint: {limit.remedy}"


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


@pytest.mark.parametrize(
    ("size", "message"),
    [(6 * 2**30, refusal(limits.LOG_BYTES)), (3 * 10**9, "does not fit in the memory")],
    ids=["over the limit", "over the memory"],
)
def test_a_huge_log(capped, tmp_path, size, message):
    assert message in capped("compare", sparse(tmp_path / "zero.csv", size))


def test_a_pipe_is_read_and_a_device_is_not(capped):
    log = f"{HEADER}adam,1,0.5\n".encode()
    err = capped("score", "/dev/stdin", "--targets", "/dev/zero", input=log)
    assert "/dev/zero: is a device" in err


def test_a_pipe_is_held_to_the_limit(cli, monkeypatch):
    monkeypatch.setattr(limits, "LOG_BYTES", limits.LOG_BYTES._replace(most=10**7))
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        err = cli("compare", f"/dev/fd/{endless.stdout.fileno()}", status=2).err
    assert refusal(limits.LOG_BYTES) in err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "content"),
    [
        ("LOG_ROWS", lambda: HEADER + "\n" * (10**8 + 1)),
        ("LOG_COLUMNS", lambda: "," * 10**5 + HEADER),
        ("LOG_CELLS", lambda: "," * 10**4 + HEADER + "a\n" * 10**5),
        ("LOG_LINE", lambda: HEADER + "a," * 10**7),
        (
            "LOG_WORKLOADS",
            lambda: f"workload,{HEADER}" + "".join(f"w{n},a,1,1\n" for n in range(10_001)),
        ),
        ("LOG_OPTIMIZERS", lambda: HEADER + "".join(f"a{n},1,1\n" for n in range(50_001))),
    ],
)
def test_a_csv_file_past_a_limit(capped, tmp_path, limit, content):
    (tmp_path / "log.csv").write_text(content())
    assert refusal(getattr(limits, limit)) in capped("compare", "log.csv")


@pytest.mark.parametrize(
    ("limit", "rows", "columns"), [("LOG_ROWS", 2 * 10**8, 1), ("LOG_CELLS", 10**8, 11)]
)
def test_a_parquet_file_is_measured_by_its_metadata(capped, tmp_path, limit, rows, columns):
    groups, path = [], tmp_path / "log.parquet"
    table = pa.table({f"c{n}": np.zeros(10**6, np.int8) for n in range(columns)})
    pq.write_table(table, io.BytesIO(), metadata_collector=groups)
    pq.write_metadata(table.schema, str(path), groups * (rows // len(table)))
    assert refusal(getattr(limits, limit)) in capped("compare", path)


def test_a_parquet_file_that_repeats_a_long_label(capped, tmp_path):
    labels = pa.DictionaryArray.from_arrays(np.zeros(10**6, np.int32), ["a" * 10**5])
    pq.write_table(pa.table({"optimizer": labels}), tmp_path / "log.parquet", store_schema=False)
    assert refusal(limits.LOG_DECODED_BYTES) in capped("compare", "log.parquet")


def test_a_huge_text(dry_run, tmp_path):
    sparse(tmp_path / "t.txt", 20 * 10**9)
    assert refusal(limits.TEXT_BYTES) in dry_run(type="text", path="t.txt")


@pytest.mark.slow
def test_200_megabytes_of_text_with_emoji_load_in_2_gigabytes(dry_run, tmp_path):
    page = "To be, or not to be\r\n" * 5000 + "😀" + "".join(map(chr, range(0x4E00, 0x5000)))
    with (tmp_path / "t.txt").open("wb") as file:
        file.writelines([page.encode()] * 1900)
    dry_run(status=0, type="text", path="t.txt")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "content"),
    [
        ("UNBROKEN_TEXT", lambda: "a" * 6 * 10**7),
        ("VOCABULARY", lambda: " ".join(map(str, range(4_700_000)))),
    ],
)
def test_words_past_a_limit(dry_run, tmp_path, limit, content):
    (tmp_path / "t.txt").write_text(content())
    assert refusal(getattr(limits, limit)) in dry_run(type="text", path="t.txt", unit="word")


def test_distinct_words_are_limited_whatever_the_vocabulary(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DISTINCT_WORDS", limits.DISTINCT_WORDS._replace(most=100))
    (tmp_path / "t.txt").write_text(" ".join(map(str, range(1000))))
    with pytest.raises(InputError, match="distinct words, and the limit is 100"):
        text(path=tmp_path / "t.txt", unit="word", vocab_size=10)


@pytest.mark.parametrize("unit", ["char", "word"])
def test_the_size_of_the_pieces_changes_no_token(tmp_path, monkeypatch, unit):
    path = tmp_path / "t.txt"
    path.write_bytes("".join(f"it’s w{n % 7}-é 😀,<unk>\r\n" for n in range(60)).encode("utf-16"))
    whole = text(path=path, unit=unit, context=4).fingerprint
    monkeypatch.setattr(packed_text, "PIECE", 5)
    assert text(path=path, unit=unit, context=4).fingerprint == whole


@pytest.mark.parametrize(
    ("rows", "message"),
    [(10**12, refusal(limits.ARRAY_BYTES)), (10**9, "does not fit in the memory")],
    ids=["over the limit", "over the memory"],
)
class TestHugeArrays:
    def test_in_a_file(self, dry_run, tmp_path, rows, message):
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, 2)}
        with zipfile.ZipFile(tmp_path / "a.npz", "w") as npz, npz.open("x_train.npy", "w") as file:
            np.lib.format.write_array_header_1_0(file, header)
        assert message in dry_run(type="arrays", path="a.npz")

    def test_from_a_plugin(self, dry_run, tmp_path, rows, message):
        (tmp_path / "huge.py").write_text(
            "import numpy as np\n"
            "def load():\n"
            "    keys = ['x_train', 'y_train', 'x_val', 'y_val']\n"
            f"    return dict.fromkeys(keys, np.broadcast_to(1, ({rows}, 2)))\n"
        )
        assert message in dry_run(type="huge.py:load")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "model"),
    [
        ("MODEL_DEPTH", {"type": "vit", "layers": 10**6}),
        ("MODEL_PARAMETERS", {"type": "mlp", "hidden": [10**6, 10**6]}),
        ("MODEL_PARAMETERS", {"type": "vit", "width": 2 * 10**9}),
        ("MODEL_MODULES", "deep.py:Net"),
    ],
)
def test_a_huge_model(capped, tmp_path, limit, model):
    (tmp_path / "deep.py").write_text(
        "import flax.linen as nn\n"
        "class Net(nn.Module):\n"
        "    @nn.compact\n"
        "    def __call__(self, x, train):\n"
        "        while True: x = nn.Dropout(0)(x, True)\n"
    )
    error = capped("run", write_recipe(tmp_path, model=model), "--dry-run")
    assert refusal(getattr(limits, limit)) in error and "study.yaml:" in error


def test_every_limit_is_documented():
    page = (ROOT / "docs" / "reference" / "limits.md").read_text()
    for limit in vars(limits).values():
        if isinstance(limit, limits.Limit):
            in_gigabytes = "bytes" in limit.what
            assert (f"{limit.most // limits.GB} GB" if in_gigabytes else f"{limit.most:,}") in page
