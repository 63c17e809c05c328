# /// script
# requires-python = "==3.11.*"
# dependencies = [
#     "accelerate==0.25.0",
#     "certifi==2023.11.17",
#     "charset-normalizer==3.3.2",
#     "filelock==3.13.1",
#     "fsspec==2023.12.2",
#     "huggingface-hub==0.19.4",
#     "idna==3.6",
#     "jinja2==3.1.2",
#     "markupsafe==2.1.3",
#     "mpmath==1.3.0",
#     "networkx==3.2.1",
#     "numpy==1.26.2",
#     "nvidia-cublas-cu12==12.1.3.1",
#     "nvidia-cuda-cupti-cu12==12.1.105",
#     "nvidia-cuda-nvrtc-cu12==12.1.105",
#     "nvidia-cuda-runtime-cu12==12.1.105",
#     "nvidia-cudnn-cu12==8.9.2.26",
#     "nvidia-cufft-cu12==11.0.2.54",
#     "nvidia-curand-cu12==10.3.2.106",
#     "nvidia-cusolver-cu12==11.4.5.107",
#     "nvidia-cusparse-cu12==12.1.0.106",
#     "nvidia-nccl-cu12==2.18.1",
#     "nvidia-nvjitlink-cu12==12.3.101",
#     "nvidia-nvtx-cu12==12.1.105",
#     "packaging==23.2",
#     "psutil==5.9.6",
#     "pyyaml==6.0.1",
#     "regex==2023.10.3",
#     "requests==2.31.0",
#     "safetensors==0.4.1",
#     "setuptools==69.0.2",
#     "sympy==1.12",
#     "tokenizers==0.15.0",
#     "torch==2.1.1",
#     "tqdm==4.66.1",
#     "transformers==4.35.2",
#     "triton==2.1.0",
#     "typing-extensions==4.9.0",
#     "urllib3==2.1.0",
# ]
# ///

from launch import launch

print('== 4.35.2 ==', flush=True)
launch(
    script='lossbisect_probes/builtin/reward_model.py',
    arguments=[],
    variables={},
    defaults={'PYTHONHASHSEED': '0', 'OMP_NUM_THREADS': '2', 'CUDA_VISIBLE_DEVICES': ''},
)
