# The settings are in config/presets/smoke.yaml. A user's --config or --configfile replaces one of these two keys.
configfile: preset.yaml
config:
  preset: smoke
