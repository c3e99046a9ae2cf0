# Arguments of Lightning's Trainer. Add others with +trainer.NAME=VALUE.
max_epochs: 4
accelerator: auto
devices: 1
precision: auto  # mixed, where the hardware has it
log_every_n_steps: 10
enable_progress_bar: true
