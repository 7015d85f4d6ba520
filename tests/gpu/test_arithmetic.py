"""Each instruction gives the CPU's very bits, on the values where arithmetic goes wrong."""

import math
import random

import numpy as np
import pytest

from eca_detectors import opcodes
from eca_detectors.gpu.device import DeviceError, open_device
from eca_detectors.gpu.probe import DeviceStep
from eca_detectors.gpu.programs import is_supported
from eca_detectors.operators.base import Operator, Stream
from eca_detectors.operators.stateless import Compute
from eca_detectors.operators.step import ProbeStep, StepPlan
from eca_detectors.plan import INFINITE_TIME, Call, Constant, Input, Kind, Op, Read
from eca_detectors.program import instructions
from eca_detectors.program.program import Program
from eca_detectors.state.buckets import Retention
from eca_detectors.values.layout import FieldSlot, Layout, words_of
from eca_detectors.values.pool import Pool
from eca_detectors.values.rows import KEY, NULL, SEQ

BOOL, INT, FLOAT, DECIMAL, DURATION = Kind.BOOL, Kind.INT, Kind.FLOAT, Kind.DECIMAL, Kind.DURATION
PAIRS = 400
ONE = 10**38


def around(*numbers):
    return [sign * (n + step) for n in numbers for step in (-1, 0, 1) for sign in (1, -1)]


TIES = [2**53 + 1, 2**53 + 3, 2**64 + 2**11, 2**100 + 2**47]  # halfway between two floats
EDGES = {
    BOOL: [0, 1],
    INT: around(1, 2**32, 2**53, 2**63, 2**64, 2**100, 2**126, *TIES),
    DECIMAL: around(1, ONE // 10, ONE // 2, ONE, 2**128, 2**192, 2**254, *(ONE * n for n in TIES)),
    DURATION: around(1, 2**53, INFINITE_TIME - 1),
    FLOAT: [
        sign * number
        for number in (
            0.1,
            5e-324,
            1e308,
            5e-7,
            2.5e-6,
            *(2.0**n for n in (0, 53, 63, 64, 100, 127)),
        )
        for sign in (1, -1)
    ]
    + [0.0, math.inf, -math.inf, math.nan],
}
BITS = {BOOL: 0, INT: 126, DECIMAL: 254, DURATION: 60}


def random_words(rng, kind):
    if rng.random() < 0.04:
        return [NULL] * words_of(kind)
    if kind is FLOAT:
        number = rng.choice([rng.choice(EDGES[kind]), rng.gauss(0, 10 ** rng.randint(-9, 30))])
        return [np.float64(number).view(np.int64)]
    number = rng.choice([1, -1]) * rng.getrandbits(rng.randint(0, BITS[kind]))
    number = rng.choice([number, rng.choice(EDGES[kind])])
    return np.frombuffer(number.to_bytes(8 * words_of(kind), "little", signed=True), np.int64)


def call(operation, result, *kinds):
    operands = (Read("a", Input(f"operand {at}", kind)) for at, kind in enumerate(kinds))
    return Call(operation, result, tuple(operands))


def among(kind, values):
    (value,) = call(Op.IN, BOOL, kind).operands
    return Call(Op.IN, BOOL, (value, *(Constant(kind, each) for each in values)))


NUMBERS = INT, FLOAT, DECIMAL
EXPRESSIONS = [
    *(call(op, k, k, k) for op in (Op.ADD, Op.SUBTRACT, Op.COALESCE) for k in (*NUMBERS, DURATION)),
    *(call(op, kind, kind) for op in (Op.NEGATE, Op.ABS) for kind in (*NUMBERS, DURATION)),
    *(call(Op.MULTIPLY, kind, kind, kind) for kind in NUMBERS),
    call(Op.MULTIPLY, DECIMAL, INT, DECIMAL),
    call(Op.DIVIDE, DECIMAL, DECIMAL, DECIMAL),
    call(Op.DIVIDE, FLOAT, INT, INT),
    call(Op.ADD, FLOAT, DECIMAL, FLOAT),
    *(
        call(op, BOOL, *kinds)
        for op in (Op.LESS, Op.NOT_EQUAL, Op.DISTINCT)
        for kinds in [(INT, INT), (FLOAT, FLOAT), (DECIMAL, DECIMAL), (INT, FLOAT), (FLOAT, INT)]
    ),
    call(Op.AND, BOOL, BOOL, BOOL),
    call(Op.OR, BOOL, BOOL, BOOL),
    call(Op.NOT, BOOL, BOOL),
    call(Op.IS_NULL, BOOL, DECIMAL),
    call(Op.TO_SECONDS, FLOAT, DURATION),
    call(Op.FROM_SECONDS, DURATION, INT),
    call(Op.FROM_SECONDS, DURATION, FLOAT),
    among(INT, [-(2**53), -1, 0, 2, 2**63 - 1]),
    among(DECIMAL, ["-1", "0.1", "0.5"]),
]


class Bench:
    """Rows hold operands and the CPU's result. The device passes those whose result it shares."""

    def __init__(self, expression):
        self.reads = [each for each in expression.operands if isinstance(each, Read)]
        self.layout = Layout.of_event("a", tuple(read.input for read in self.reads), (INT,))
        result, pool = Read("a", Input("result", expression.kind)), Pool()
        operands = Stream(Operator([], self.layout), self.layout)
        self.on_cpu = Compute(operands, {FieldSlot("a", result.input): expression}, pool)
        same = Call(Op.NOT, BOOL, (Call(Op.DISTINCT, BOOL, (expression, result)),))
        plan = StepPlan(Stream(self.on_cpu, self.on_cpu.layout), Retention(), terms=(same,))
        arrival = Layout.of_event("b", (), (INT,))
        self.step = ProbeStep(plan, arrival, Layout.of_event("b", (), (INT,)), pool)
        self.step.criteria = self.step.criteria._replace(result_start=-1)

    def random_row(self, rng, key):
        operands = (word for read in self.reads for word in random_words(rng, read.kind))
        return np.array([[0, 1, key, *operands]], np.int64)

    def agreeing_keys(self, rows):
        device = open_device()
        step, arrivals = DeviceStep(device, self.step), rows[:, : KEY + 1].copy()
        arrivals[:, SEQ] += 1
        step.waiting.add(rows)
        pieces = step.extend(device.upload(arrivals), step.waiting, lambda *_: None)
        return {key for piece in pieces for key in device.download(piece)[:, KEY].tolist()}


def name(expression):
    return "-".join([expression.op, *(each.kind for each in expression.operands[:2])])


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=name)
def test_device_computes_what_the_cpu_does_and_gives_up_on_an_overflow(gpu, expression):
    rng, bench = random.Random(1), Bench(expression)
    computed, overflowing = [], []
    for key in range(PAIRS):
        row = bench.random_row(rng, key)
        computed.append(bench.on_cpu.apply(row))
        if bench.on_cpu.end_call():
            overflowing.append(np.hstack([row, np.zeros((1, words_of(expression.kind)), np.int64)]))
    rows = np.concatenate(computed)
    if words_of(expression.kind) > 1:
        rows = rows[rows[:, -1] != 2**63 - 1]  # just short of an overflow, it may give up too

    assert bench.agreeing_keys(rows) == set(rows[:, KEY].tolist())
    rows[:, -1] ^= 1
    assert not bench.agreeing_keys(rows)
    for row in overflowing[:20]:
        with pytest.raises(DeviceError, match="too large"):
            bench.agreeing_keys(row)


def test_these_expressions_use_every_instruction_that_is_sent_to_the_device():
    step = instructions.INSTRUCTION_WORDS
    images = [Bench(expression).step.program.image for expression in EXPRESSIONS]
    codes = [image[instructions.CODE : image[instructions.CODE_END] : step] for image in images]
    program = Program(Pool(), Layout([], ()), terms=[Constant(BOOL, 1)])
    sent = set()
    for opcode in range(opcodes.INT_TO_WORD + 1):
        program.image[instructions.CODE + instructions.OPCODE] = opcode
        sent |= {opcode} if is_supported(program) else set()

    assert set(np.concatenate(codes).tolist()) == sent - {opcodes.COPY}  # terms copy nothing
