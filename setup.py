"""The part of the build that depends on the compiler. pyproject.toml has the rest."""

import os
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext

# A fused multiply-add would change the bytes.
GCC_FLAGS = ["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
MSVC_FLAGS = ["/std:c11", "/O2", "/fp:precise"]
# MSVC chooses an instruction set for a whole file. Without /GL-, its linker may move that code into other files'.
MSVC_FILE_FLAGS = {
    **dict.fromkeys(["avx2.c", "avx_vnni.c", "packing.c"], ("/arch:AVX2", "/GL-")),
    **dict.fromkeys(["avx512.c", "avx512_vnni.c"], ("/arch:AVX512", "/GL-")),
}


class BuildExtensions(build_ext):
    def build_extension(self, extension):
        if os.environ.get("CIBUILDWHEEL"):  # a wheel for others must not lack a kernel unnoticed
            extension.optional = False
        is_msvc = self.compiler.compiler_type == "msvc"
        extension.extra_compile_args = MSVC_FLAGS if is_msvc else GCC_FLAGS
        if is_msvc and self.plat_name == "win-amd64":
            for source in [source for source in extension.sources if Path(source).name in MSVC_FILE_FLAGS]:
                flags = [*MSVC_FLAGS, *MSVC_FILE_FLAGS[Path(source).name]]
                extension.extra_objects += self.compiler.compile([source], self.build_temp, extra_postargs=flags)
                extension.sources.remove(source)
        super().build_extension(extension)


if __name__ == "__main__":
    has_stable_abi = not sysconfig.get_config_var("Py_GIL_DISABLED")
    setup(
        cmdclass={"build_ext": BuildExtensions},
        options={"bdist_wheel": {"py_limited_api": "cp311"}} if has_stable_abi else {},
    )
