# The forecaster that ships with the package, and its model card.

.PHONY: model model-store model-card
MODEL_STORE := stores/model
MODEL_INGEST = $(BIN)/flareless ingest --store $(MODEL_STORE)

# The model speaks today's flux scale, so it needs lists with B flares, some of which become C.
model-store: install
	rm -rf $(MODEL_STORE)
	$(MODEL_INGEST) keywords $(call quote,$(DATA)/keywords/sharp_cea_720s_2010-2014.tar.gz)
	$(MODEL_INGEST) regions $(call quote,$(DATA)/regions/all_harps_with_noaa_ars.txt)
	$(MODEL_INGEST) flares $(call quote,$(DATA)/flares/swpc_1996-2009.csv.gz) \
		$(call quote,$(DATA)/flares/swpc_2010-2025.csv.gz)
	$(MODEL_INGEST) sunspots $(call quote,$(DATA)/sunspots/regions_1996-2019.csv.gz) \
		$(call quote,$(DATA)/sunspots/srs_2008-2019.tar.gz)
	$(MODEL_INGEST) forecasts $(call quote,$(DATA)/forecasts/rsga_1996-2019.tar.gz)

model: model-store
	$(BIN)/flareless train --store $(MODEL_STORE) --end 2020-01-01 --scale science \
		--out flareless/forecasting/shipped_model.json

model-card: model-store $(VENV)/.bench
	$(BIN)/python -m benchmarks.skill $(MODEL_STORE) docs/model-card.md
