"""`device-unsupported`: the device refuses a dtype, an operator or a mode."""

from devtypes._rules.diagnoses import UnsupportedData
from devtypes._rules.phrases import subject
from devtypes._rules.rulings import Remark, Ruling


def unsupported_data(diagnosis: UnsupportedData) -> Ruling:
    """Return the message and advice for data of a dtype that the GPU lacks, which a library then moves there.

    It blames the line that makes the data, since the library cannot be changed.
    """
    message = f'"{subject(diagnosis.site)}" gives {diagnosis.dtype} data, which {diagnosis.device.upper()} lacks'
    remarks = [Remark(diagnosis.use, "a library moves it to the GPU during this line")]
    return Ruling(message, remarks, "make it float32 here")
