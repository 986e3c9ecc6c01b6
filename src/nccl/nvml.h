/* NVIDIA's management library, which is loaded only for this. Any thread. */
#pragma once

/* NVML's number for a CUDA device, which CUDA_VISIBLE_DEVICES does not change; -1 without NVML. */
int nvml_find_index(int device);
