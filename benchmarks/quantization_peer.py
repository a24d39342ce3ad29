"""`quantization_peer.py FLOAT OUTPUT SAMPLES RULE...` quantizes with ai-edge-quantizer.

A rule is `MODE,BITS,GRANULARITY,ALGORITHM[,OP...]`. Each op takes the last rule that supports it.
"""

import sys
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    from ai_edge_quantizer import algorithm_manager, qtyping, quantizer

    source, output, samples, *rules = sys.argv[1:]
    peer = quantizer.Quantizer(source)
    for position, rule in enumerate(rules, 1):
        mode, bits, grain, method, *ops = rule.split(",")
        how = qtyping.QuantGranularity[grain], algorithm_manager.AlgorithmName[method]
        scope = ".*" + "()" * position  # a rule for all ops would replace those of the same pattern
        for op in (qtyping.TFLOperationName[name] for name in ops or ["ALL_SUPPORTED"]):
            if mode == "static":
                peer.add_static_config(scope, op, int(bits), 8, *how)
            else:
                getattr(peer, f"add_{mode}_config")(scope, op, int(bits), *how)
    for edge in ("INPUT", "OUTPUT"):  # they stay float, as ours do
        peer.update_quantization_recipe(
            "", qtyping.TFLOperationName[edge], None, algorithm_manager.AlgorithmName.NO_QUANTIZE
        )
    feeds = [dict(np.load(path)) for path in sorted(Path(samples).glob("*.npz"))]
    statistics = peer.calibrate({"serving_default": feeds}, num_threads=1)
    # It does not count OSCAR among the algorithms that need samples, although it does.
    if not statistics and any("OSCAR" in rule for rule in rules):
        from ai_edge_quantizer import calibrator

        watcher = calibrator.Calibrator(source, num_threads=1)
        watcher.calibrate({"serving_default": feeds}, peer._recipe_manager)
        statistics = watcher.get_model_qsvs()
    result = peer.quantize(statistics or None, enable_progress_report=False)
    result.export_model(output, overwrite=True)
