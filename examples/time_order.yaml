methods: [time_order]
method_settings:
  time_order: {objective: examples/time_order.py, label: Time order, data_type: video, longest_gap: 3}
