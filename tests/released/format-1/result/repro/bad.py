# /// script
# requires-python = "==3.11.*"
# dependencies = [
#     "toy==1.3",
# ]
# ///

from launch import launch

print('== 1.3 ==', flush=True)
launch(
    script='probe/train.py',
    arguments=[],
    variables={},
    defaults={'PYTHONHASHSEED': '0', 'WANDB_MODE': 'disabled', 'OMP_NUM_THREADS': '2', 'CUDA_VISIBLE_DEVICES': ''},
)
