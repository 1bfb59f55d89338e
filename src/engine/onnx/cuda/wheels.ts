/** Libraries for Linux on x64, as their makers publish them for Python. */
export interface Wheel {
  title: string;
  /** On the Python Package Index's file host. */
  path: string;
  size: number;
  sha256: string;
  /** The libraries to take from it. The last is the one that is loaded, and it finds the others beside it. */
  files: readonly string[];
  /** One of those that it does not look for beside it, and so must be loaded before. */
  preload?: string;
}

/** It must be that of onnxruntime-node. */
export const PROVIDER_VERSION = "1.31.1";

export const PROVIDER_WHEEL: Wheel = {
  title: "ONNX Runtime's CUDA provider",
  path: "22/97/9531b4d9e566cf2a0f04b4b5c26a3bc0ef2e2e0b6bc943a02c0eead98cf7/onnxruntime_gpu-1.31.1-cp312-cp312-manylinux_2_28_x86_64.whl",
  size: 255_569_273,
  sha256: "05d548956197b9d01f59b625de740e0d6be3593f874e241a12dc0362650ecdf7",
  files: ["libonnxruntime_providers_shared.so", "libonnxruntime_providers_cuda.so"],
};

export const NVRTC_WHEEL: Wheel = {
  title: "NVRTC 13",
  path: "c3/68/483a78f5e8f31b08fb1bb671559968c0ca3a065ac7acabfc7cee55214fd6/nvidia_cuda_nvrtc-13.0.88-py3-none-manylinux2010_x86_64.manylinux_2_12_x86_64.whl",
  size: 90_215_200,
  sha256: "ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575",
  files: ["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"],
  preload: "libnvrtc-builtins.so.13.0",
};

export const CUDNN_WHEEL: Wheel = {
  title: "cuDNN 9",
  path: "a3/22/0b4b932655d17a6da1b92fa92ab12844b053bb2ac2475e179ba6f043da1e/nvidia_cudnn_cu13-9.19.0.56-py3-none-manylinux_2_27_x86_64.whl",
  size: 366_066_321,
  sha256: "d20e1734305e9d68889a96e3f35094d733ff1f83932ebe462753973e53a572bf",
  files: [
    ...["adv", "cnn", "engines_precompiled", "engines_runtime_compiled", "graph", "heuristic", "ops"].map(
      (part) => `libcudnn_${part}.so.9`,
    ),
    "libcudnn.so.9",
  ],
};

export const NVIDIA_WHEELS: readonly Wheel[] = [
  {
    title: "the CUDA 13 runtime",
    path: "2e/24/d1558f3b68b1d26e706813b1d10aa1d785e4698c425af8db8edc3dced472/nvidia_cuda_runtime-13.0.96-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl",
    size: 2_243_632,
    sha256: "7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548",
    files: ["libcudart.so.13"],
  },
  {
    title: "cuBLAS 13",
    path: "88/e8/b4f1cac92df9a6f930fd97caa2fcbf15c153066ff4de41f1cc2587e8f4a2/nvidia_cublas-13.1.2.11-py3-none-manylinux_2_27_x86_64.whl",
    size: 423_122_711,
    sha256: "e1ad7b57879088bc79e31cc172891a64332f76ae733084d4aaaaa65499b9b3de",
    files: ["libcublasLt.so.13", "libcublas.so.13"],
  },
  {
    title: "cuRAND 10",
    path: "ba/87/2019ee052c035e2e7d41bfd2c9eee424972b547113d6f2583d5ffb52dd95/nvidia_curand-10.4.5.76-py3-none-manylinux_2_27_x86_64.whl",
    size: 77_289_393,
    sha256: "7a1dc0a6779b2a2f16822b420f36b2c6b1e67efb9f498af913cd21a8acfda16b",
    files: ["libcurand.so.10"],
  },
  NVRTC_WHEEL,
  CUDNN_WHEEL,
];
