import pytest

from tymbal.core.errors import InputError
from tymbal.hardware.families import FAMILIES, find_family
from tymbal.hardware.settings import FpgaTarget, HardwareSettings

PARTS = {
    "xc7": ["xc7a35ticsg324-1L", "XC7K325TFFG900-2", "xc7z020clg400-1", "xc7s50", "xc7v2000tflg1925-1"],
    "xcu": ["xcku040-ffva1156-2-e", "xcvu440-flga2892-1-c", "xcku115"],
    "xcup": ["xcvu9p-flga2104-2L-e", "xcku15p", "xczu9eg-ffvb1156-2-e", "xcu250-figd2104-2L-e", "xck26-sfvc784-2LV-c"],
    "versal": ["xcvp1802-lsvc4072-2MP-e-S", "xcv80-lsva4737-2MHP-e-S"],
    "ecp5": ["LFE5U-25F-6BG256C"],
}


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_find_family_recognises_parts(family):
    assert {find_family(part) for part in [family.example_part, *PARTS[family.name]]} == {family}


@pytest.mark.parametrize("part", ["xc7", "xc6slx9", "vu13p", "xcvu13", "LFE5U-99F-6BG256C", "ice40up5k"])
def test_study_settings_reject_unknown_part(part):
    with pytest.raises(InputError, match="no known FPGA family"):
        HardwareSettings(FpgaTarget(part=part))
