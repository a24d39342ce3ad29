"""`stablehlo_peer.py MODEL FILE`: the command that litert-converter lacks."""

import sys
from pathlib import Path

if __name__ == "__main__":
    from litert_converter import converter_api_ext as api
    from litert_converter.mlir import ir, passmanager

    source, output = map(Path, sys.argv[1:])
    with ir.Context() as context, ir.Location.unknown():
        api.prepare_mlir_context(context)
        module = ir.Module.parse(source.read_text(encoding="utf-8"))
        [main] = (op for op in module.body if op.attributes["sym_name"].value == "main")
        kind = main.attributes["function_type"].value
        inputs = [f"arg{index}" for index in range(len(kind.inputs))]
        outputs = [f"out{index}" for index in range(len(kind.results))]
        api.set_signature(main.operation, "serving_default", inputs, outputs)
        api.run_convert_to_tfl_passes(module, passmanager.PassManager(), api.ConvertToTFLConfig())
        output.write_bytes(api.export_flatbuffer_to_bytes(module.operation))
