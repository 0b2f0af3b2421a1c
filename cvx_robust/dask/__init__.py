"""All that imports Dask: its arrays and frames, behind the interface of `Rows`."""
