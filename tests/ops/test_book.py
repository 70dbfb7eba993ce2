"""Reading stubs: users' own, and those that ship."""

import ast
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from devtypes import AnnotationError
from devtypes._ops import Exemption, Result, Role, RuleBook

ROOT = Path(__file__).parents[2]


@pytest.fixture
def book_of(tmp_path):
    def book_of(**files):
        for name, text in files.items():
            path = tmp_path / (name.replace("__", "/", name.count("__") - 2 * name.endswith("__")) + ".pyi")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return RuleBook([tmp_path])

    return book_of


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        ("Tensor[Same, ...]", (Role.ARRAY, "same", Exemption.NONE, "torch")),
        ('Tensor[Device[" CUDA:1 "]]', (Role.ARRAY, "cuda:1", Exemption.NONE, "torch")),
        ("torch.Tensor", (Role.ARRAY, None, Exemption.NONE, "torch")),
        ("Optional[Tensor[Own]]", (Role.ARRAY, "self", Exemption.NONE, "torch")),
        ("'Sequence[Tensor[CPU, ...]] | None'", (Role.ARRAY, "cpu", Exemption.NONE, "torch")),
        ('Float[Tensor[Same], "b d"]', (Role.ARRAY, "same", Exemption.NONE, "torch")),
        ("CpuScalar | Tensor[Same] | float", (Role.ARRAY, "same", Exemption.CPU_SCALAR, "torch")),
        ("Tensor[CPU] | Tensor[Same] | AnyScalar", (Role.ARRAY, "same", Exemption.CPU | Exemption.ANY_SCALAR, "torch")),
        ('Array[Source, Framework["jax"]]', (Role.ARRAY, "src", Exemption.NONE, "jax")),
        ("Annotated[torch.device | str | None, Same]", (Role.DEVICE, "same", Exemption.NONE, None)),
        ("Annotated[torch.Generator, Same]", (Role.GENERATOR, "same", Exemption.NONE, None)),
        ("Annotated[nn.Module, Same]", (Role.ARRAY, "same", Exemption.NONE, None)),
        ("Annotated[int, 'doc']", (Role.OTHER, None, Exemption.NONE, None)),
        ("Callable[[Tensor], Tensor]", (Role.OTHER, None, Exemption.NONE, None)),
    ],
)
def test_spellings(annotation, expected, book_of):
    [rule] = book_of(lib=f'Source = Device["src"]\ndef f(x: {annotation}): ...').lookup("lib.f")
    [x] = rule.parameters
    assert (x.role, x.device, x.exemption, x.framework) == expected


def test_signatures_results_and_traits(book_of):
    book = book_of(
        lib='''
        """A docstring.
        def f(wrong): ...
        """
        @overload
        @syncs
        def f(
            a, /, b=a, *rest: Tensor[Same], c: int = 1, **options
        ) -> tuple[Tensor[Same], list[Tensor[CPU]]]: ...
        @overload
        def f() -> tuple[Tensor[Same], ...]: ...
        '''
    )
    first, second = book.lookup("lib.f")
    assert [(each.name, each.default, each.variadic, each.keyword_only) for each in first.parameters] == [
        ("a", None, False, False),
        ("b", "a", False, False),
        ("rest", None, True, False),
        ("c", "1", False, True),
    ]
    assert (first.traits, second.traits) == ({"syncs"}, set())
    assert first.results == (Result(Role.ARRAY, "same", "torch"), Result(Role.ARRAY, "cpu", "torch", many=True))
    assert second.results == (Result(Role.ARRAY, "same", "torch", many=True),)


def test_classes_aliases_and_imports(book_of):
    book = book_of(
        lib____init__="from .layers import Child as Layer\njoin = torch.cat\nloop = loop\n",
        lib__layers="""
        class Base:
            weight: Tensor[Own, ...]
            def forward(self, x: Tensor[Own]) -> Tensor[Own]: ...
            __call__ = forward
        class Child(Base): ...
        class Knot(Knot): ...
        """,
    )
    assert book.lookup("lib.Layer.__call__")[0].parameters[1].device == "self"
    assert book.lookup("lib.Layer.weight")[0].traits == {"property"}
    assert book.lookup("lib.join")[0].parameters[0].name == "tensors"
    assert book.has_class("lib.Layer") and not book.has_class("lib.join")
    assert book.covers("lib") and not book.covers("other")
    assert book.lookup("lib.loop") == book.lookup("lib.layers.Knot.f") == book.lookup("lib.absent.f") == ()


def test_a_users_stub_overrides_only_what_it_names(book_of):
    book = book_of(torch="def cat(anything: Tensor): ...")
    assert book.lookup("torch.cat")[0].parameters[0].name == "anything"
    assert book.lookup("torch.stack") == RuleBook().lookup("torch.stack") != ()


def test_a_new_book_reads_a_users_stub_anew(book_of):
    assert book_of(lib="def f(old): ...").lookup("lib.f")[0].parameters[0].name == "old"
    assert book_of(lib="def f(new): ...").lookup("lib.f")[0].parameters[0].name == "new"


def test_a_file_with_a_byte_order_mark_crlf_and_tabs(book_of):
    book = book_of(lib=b"\xef\xbb\xbfclass A:\r\n\r\n\tdef f(self, x: Tensor[CPU]): ...\r\n")
    assert book.lookup("lib.A.f")[0].parameters[1].device == "cpu"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(): ...\ndef g(:", r"lib.pyi:2: invalid syntax"),
        ("\ndef f(x: Tensor[Device[same]]): ...", r"lib.pyi:2: in a stub, Device\[...\] takes one quoted name"),
        ("\n\ndef f(x: Tensor['cuda']): ...", r"lib.pyi:3: 'cuda' is not a tag"),
        ("def f(x: Tensor[Device['cuda0']]): ...", r"lib.pyi:1: .*cuda:0"),
        ("def f(x: Array[Framework['pytorch']]): ...", r"lib.pyi:1: .*torch"),
        ("@syncs\ndef f(\n    x: Tensor[0],\n): ...", r"lib.pyi:3: 0 is not a tag"),
        ("A = list[A]\ndef f(x: A): ...", r"lib.pyi:1: this annotation refers to itself"),
        (b"\xff\xfe\x00", r"lib.pyi:1: "),
    ],
)
def test_a_malformed_stub_names_its_line(text, message, book_of):
    with pytest.raises(AnnotationError, match=message):
        book_of(lib=text).lookup("lib.f")


@pytest.mark.parametrize("path", sorted((ROOT / "stubs").rglob("*.pyi")), ids=lambda path: str(path.relative_to(ROOT)))
def test_every_shipped_definition_can_be_looked_up(path):
    book = RuleBook()
    module = ".".join(path.relative_to(ROOT / "stubs").with_suffix("").parts).removesuffix(".__init__")
    for node in ast.parse(path.read_text()).body:
        owner, members = (f"{module}.{node.name}", node.body) if isinstance(node, ast.ClassDef) else (module, [node])
        for member in members:
            if isinstance(member, ast.FunctionDef):
                assert book.lookup(f"{owner}.{member.name}"), member.name


def test_the_stubs_cover_torchs_public_operators():
    from torch.testing._internal.generated.annotated_fn_args import annotated_args

    from devtypes._runtime.handlers.routing import name_of

    book = RuleBook()
    names = {name_of(function) for function in annotated_args}
    public = {name for name in names if not name.rpartition(".")[2].startswith("_")}
    others = ("backward", "cudnn", "miopen", "mkldnn", "fbgemm", "thnn", "slow_conv", "_nested", "_sparse.")
    others += ("unique_dim",)  # Python reaches it through torch.unique only.
    missing = {name for name in public if not book.lookup(name) and not any(part in name for part in others)}
    assert len(public) > 1000
    assert not missing


@pytest.mark.slow
def test_the_generated_stubs_are_up_to_date():
    done = subprocess.run([sys.executable, ROOT / "tools/generate_stubs.py", "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
