# make deploy BACKEND=aws EMAIL=you@example.org [ARCH=x86_64] [ALERT=50] [SOURCE=bucket] [RECIPE=my.toml] [PACKAGE=name]
# make deploy BACKEND=ibm [RECIPE=my.toml] [PACKAGE=name]
# make destroy BACKEND=aws|ibm removes all that runs, and keeps the bucket.

ON_IBM = $(filter ibm,$(BACKEND))
CLOUD = $(call quote,$(BACKEND))$(if $(ON_IBM), --state infra/ibm)

.PHONY: deploy destroy
deploy: install
	$(if $(ON_IBM),$(BIN)/python -m pip install --quiet --editable '.[ibm]')
	$(BIN)/flareless deploy $(CLOUD) $(strip $(foreach recipe,$(RECIPE),$(call option,recipe,$(recipe))) \
		$(foreach package,$(PACKAGE),$(call option,package,$(package))) $(if $(ON_IBM),,\
		$(call option,email,$(EMAIL)) $(call option,arch,$(ARCH)) $(call option,alert,$(ALERT)) \
		$(call option,source,$(SOURCE)) $(call option,reduce-memory,$(REDUCE_MEMORY))))

destroy: install
	$(BIN)/flareless destroy $(CLOUD)
